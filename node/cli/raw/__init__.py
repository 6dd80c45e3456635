"""The commands that read a raw file share these options, and open it as the node would."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from adapters.scan import CheckedScan
from node.intake.converter import convert, converter_for
from node.pipeline import open_scan
from node.settings.file import Settings, load_settings

RawFile = Annotated[Path, typer.Argument(help="An MRD HDF5, MRD stream or fastMRI file.")]
Group = Annotated[str | None, typer.Option(help="Which scan of an HDF5 file that holds several.")]
NoiseFile = Annotated[
    Path | None, typer.Option("--noise", help="The scan's noise measurement or coil prescan.")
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


def settings_of(config: Path | None) -> Settings:
    return load_settings(config) if config else Settings.model_construct(data_dir=Path())


@contextmanager
def opened_scan(
    file: Path,
    settings: Settings,
    group: str | None,
    noise: Path | None,
    scratch_dir: Path | None = None,
) -> Iterator[CheckedScan]:
    """A vendor's file is converted first. Of several measurements, the last is the scan."""
    with tempfile.TemporaryDirectory() as folder:
        if converter := converter_for(settings.watch, file):
            *earlier, file = convert(converter, file, Path(folder))
            noise = noise or next(iter(earlier), None)
        yield open_scan(
            file,
            scanners=settings.scanners,
            rules=settings.rules,
            limits=settings.limits,
            scratch_dir=scratch_dir,
            group=group,
            noise_file=noise,
        )
