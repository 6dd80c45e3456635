"""`biasrecon user`: the console's accounts."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from node.actions import accounts
from node.actions.accounts import Role
from node.cli.options import Config, actor
from node.cli.terminal import print_table
from node.errors import NodeError
from node.records.database import Database
from node.records.lock import problems_of_running_node
from node.settings.file import load_settings

app = typer.Typer()

Name = Annotated[str, typer.Argument(help="The account's name.")]
RoleOption = Annotated[
    Role,
    typer.Option(
        help="A viewer reads. An operator also acts on scans. "
        "An admin also discards data and ends others' logins."
    ),
]
PasswordStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read the password from standard input.")
]


@app.command()
def add(
    name: Name, role: RoleOption, config: Config, password_stdin: PasswordStdin = False
) -> None:
    """Make an account. This works before the node's first start too."""
    settings = load_settings(config)
    is_stopped = problems_of_running_node(settings.data_dir) is None
    database = Database(settings, create=is_stopped)
    accounts.add_user(database, name, role, _read_password(password_stdin), actor())
    print(f"Added {name} as {role}")
    if settings.console:
        print(f"The running node's console is at {settings.console.address}")
    else:
        print(f"Add a [console] table to {config}, and restart the node")


@app.command("list")
def list_users(config: Config) -> None:
    """Show the accounts."""
    with _database(config).read() as session:
        rows = [
            (user.name, user.role, "disabled" if user.is_disabled else "enabled", user.created_at)
            for user in accounts.all_users(session)
        ]
    print_table([("NAME", "ROLE", "STATE", "ADDED"), *rows])


@app.command()
def password(name: Name, config: Config, password_stdin: PasswordStdin = False) -> None:
    """Give an account a new password, and end its logins."""
    accounts.set_password(_database(config), name, _read_password(password_stdin), actor())
    print(f"{name} has a new password")


@app.command()
def role(name: Name, role: RoleOption, config: Config) -> None:
    """Give an account another role, and end its logins."""
    accounts.set_role(_database(config), name, role, actor())
    print(f"{name} is now {role}")


@app.command()
def disable(name: Name, config: Config) -> None:
    """End an account's logins, and refuse new ones."""
    accounts.disable_user(_database(config), name, actor())
    print(f"{name} is disabled")


@app.command()
def enable(name: Name, config: Config) -> None:
    """Let a disabled account log in again."""
    accounts.enable_user(_database(config), name, actor())
    print(f"{name} is enabled")


@app.command()
def logout(name: Name, config: Config) -> None:
    """End an account's logins, in every browser."""
    accounts.end_logins(_database(config), name, actor())
    print(f"{name} is logged out")


def _database(config: Path) -> Database:
    return Database(load_settings(config))


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.read().removeprefix("\N{BYTE ORDER MARK}").rstrip("\r\n")
    if not sys.stdin.isatty():
        raise NodeError("there is no terminal to ask for a password: add --password-stdin")
    return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
