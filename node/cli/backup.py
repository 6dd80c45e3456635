"""`biasrecon backup`."""

from pathlib import Path
from typing import Annotated

import typer

from node.backup import back_up
from node.cli.common import Config
from node.settings.file import load_settings


def backup(
    folder: Annotated[
        Path, typer.Argument(help="Empty, or an earlier backup to bring up to date.")
    ],
    config: Config,
) -> None:
    """Copy the records and files of a node, also while it runs."""
    count = back_up(load_settings(config), folder)
    print(f"Backed up the database and {count} new or changed files to {folder}")
