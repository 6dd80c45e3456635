"""The options that several commands share, and who runs a command."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path,
    typer.Option("--config", "-c", envvar="BIASRECON_CONFIG", help="The node's TOML file."),
]
ScanId = Annotated[str, typer.Argument(metavar="ID", help="A scan's id, or its last part.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
By = Annotated[
    str | None, typer.Option(help="Your name for the audit, beside your account's name.")
]


def actor(by: str | None = None) -> str:
    """Who runs this command, for the audit."""
    account = os.environ.get("SUDO_USER") or getpass.getuser()
    return f"{by} (as {account})" if by else account
