"""What the commands that read a raw file share."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

RawFile = Annotated[Path, typer.Argument(help="An MRD HDF5, MRD stream or fastMRI file.")]
Group = Annotated[str | None, typer.Option(help="Which scan of an HDF5 file that holds several.")]
NoiseFile = Annotated[
    Path | None, typer.Option("--noise", help="The noise measurement that the scan depends on.")
]
OptionalConfig = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        envvar="BIASRECON_CONFIG",
        help="A node's TOML file, for its scanners, converters, limits and method.",
    ),
]


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
