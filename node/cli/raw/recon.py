"""`biasrecon recon`."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from adapters.dicom.series import write_series
from adapters.dicom.text import check_identity
from adapters.durable import file_sha256
from adapters.scan import Scan
from node.cli.raw import (
    Group,
    NoiseFile,
    OptionalConfig,
    RawFile,
    opened_scan,
    progress_bar,
    settings_of,
)
from node.pipeline import reconstruct_scan
from node.settings.scanners import is_verified
from node.text import printable
from recon_core.types import Method, Options


def recon(
    file: RawFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="Gets one folder a series.")],
    method: Annotated[
        Method | None, typer.Option(help="Only this method, in place of BiasRecon and SENSE.")
    ] = None,
    fpc: Annotated[bool, typer.Option(help="Calibrate the prior's δ to the scan.")] = True,
    rpa: Annotated[bool, typer.Option(help="Adapt γ to the scan.")] = True,
    model: Annotated[Path | None, typer.Option(help="Weights in place of the packaged.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the sampler.")] = None,
    noise: NoiseFile = None,
    group: Group = None,
    config: OptionalConfig = None,
) -> None:
    """Reconstruct a raw file into DICOM files. Nothing is sent, and nothing is overwritten."""
    settings = settings_of(config)
    options = settings.reconstruction.options(method)
    options = replace(
        options,
        fpc=fpc and options.fpc,
        rpa=rpa and options.rpa,
        model=model or options.model,
        device=device or options.device,
        seed=options.seed if seed is None else seed,
    )
    with opened_scan(file, settings, group, noise, output) as scan:
        check_identity(scan.identity)
        for note in scan.notes:
            print(f"note: {printable(note)}")
        if not scan.slice_count:
            print("a noise measurement, with no image; give it to its scan with --noise")
            return
        companion = method is None and settings.reconstruction.conventional
        _write(scan, options, companion, output, file_sha256(file) + (group or ""))
    if scan.has_orientation and not is_verified(settings.scanners, scan.scanner):
        print("note: this scanner's orientation is unverified; see docs/scanner-setup.md")


def _write(scan: Scan, options: Options, companion: bool, output: Path, source: str) -> None:
    """The series appear together at the end, so a refusal half way leaves none."""
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=output) as unfinished:
        written = {}
        with progress_bar() as bar:
            advance = partial(bar.advance, bar.add_task("Reconstructing", total=scan.slice_count))
            for done in reconstruct_scan(scan, options, companion, progress=advance):
                folder = Path(unfinished) / done.images.name
                written[folder] = write_series(done.images, scan.identity, folder, source=source)
        for folder, series in written.items():
            target = _publish(folder, output)
            images = f"{len(series.files)} image{'s' * (len(series.files) > 1)}"
            print(f"{target}: {images}, {printable(series.description)}")


def _publish(folder: Path, output: Path) -> Path:
    """Takes the next free name, unless these very files are there already."""
    names = (folder.name + f"-{number}" * (number > 1) for number in count(1))
    target = next(
        path for name in names if not (path := output / name).exists() or _same(folder, path)
    )
    if not target.exists():
        shutil.move(folder, target)
    return target


def _same(new: Path, old: Path) -> bool:
    return all(
        (old / file.name).is_file() and file.read_bytes() == (old / file.name).read_bytes()
        for file in new.iterdir()
    )
