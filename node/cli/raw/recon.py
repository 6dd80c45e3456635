"""`biasrecon recon`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Annotated

import typer

from adapters.dicom.series import write_series
from adapters.dicom.text import check_identity
from adapters.scan import CheckedScan
from node.cli.raw import (
    Group,
    NoiseFile,
    OptionalConfig,
    opened_scan,
    settings_of,
)
from node.cli.terminal import progress_bar
from node.pipeline import Finishing, Reconstructed, reconstruct_scan, warnings_of
from node.settings.scanners import is_verified
from node.text import plural, printable
from recon_core.files import file_sha256
from recon_core.types import Denoising, Method


def recon(
    files: Annotated[list[Path], typer.Argument(help="MRD HDF5, MRD stream or fastMRI files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Gets one folder a series.")],
    method: Annotated[
        Method | None, typer.Option(help="Only this method, in place of BiasRecon and SENSE.")
    ] = None,
    denoising: Annotated[
        Denoising | None, typer.Option(help="Of the AI series. By default medium.")
    ] = None,
    phase: Annotated[bool, typer.Option("--phase", help="Add a phase series to each.")] = False,
    fpc: Annotated[bool, typer.Option(help="Calibrate the prior's δ to the scan.")] = True,
    rpa: Annotated[bool, typer.Option(help="Adapt γ to the scan.")] = True,
    model: Annotated[Path | None, typer.Option(help="Weights in place of the packaged.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the sampler.")] = None,
    noise: NoiseFile = None,
    group: Group = None,
    config: OptionalConfig = None,
) -> None:
    """Reconstruct raw files into DICOM files. Nothing is sent, and nothing is overwritten."""
    settings = settings_of(config)
    options = settings.reconstruction.options(method, denoising)
    options = replace(
        options,
        fpc=fpc and options.fpc,
        rpa=rpa and options.rpa,
        model=model or options.model,
        device=device or options.device,
        seed=options.seed if seed is None else seed,
    )
    reconstruct = partial(
        reconstruct_scan,
        options=options,
        companion=method is None and settings.reconstruction.conventional,
        finishing=Finishing(phase=phase, series_name=settings.reconstruction.series_name),
    )
    scales: dict[tuple[str, str], dict[str, float]] = {}
    for file in files:
        if len(files) > 1:
            print(printable(str(file)))
        with opened_scan(file, settings, group, noise, output) as scan:
            check_identity(scan.identity)
            for note in scan.notes:
                print(f"note: {printable(note)}")
            if not scan.slice_count:
                print("a noise measurement, with no image; give it to its scan with --noise")
                continue
            earlier = scales.setdefault((scan.identity.patient_id, scan.protocol.name), {})
            _write(scan, reconstruct, earlier, output, file_sha256(file) + (group or ""))
        if scan.has_orientation and not is_verified(settings.scanners, scan.scanner):
            print("note: this scanner's orientation is unverified; see docs/scanner-setup.md")


def _write(
    scan: CheckedScan,
    reconstruct: Callable[..., Iterator[Reconstructed]],
    scales: dict[str, float],
    output: Path,
    source: str,
) -> None:
    """The series appear together at the end, so a refusal half way leaves none.

    `scales` keeps, by label, those of the protocol's first scan.
    """
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=output) as unfinished:
        written, warnings = {}, []
        with progress_bar(transient=True) as bar:
            advance = partial(bar.advance, bar.add_task("Reconstructing", total=scan.slice_count))
            for done in reconstruct(scan, progress=advance):
                facts = done.images.facts
                images = done.images.on_scale(scales.setdefault(facts.label, facts.scale))
                folder = Path(unfinished) / images.name
                written[folder] = write_series(images, scan.identity, folder, source=source)
                warnings += warnings_of(images)
        for folder, series in written.items():
            total = plural(len(series.files), "image")
            print(f"{_publish(folder, output)}: {total}, {printable(series.description)}")
        for warning in warnings:
            print(f"warning: {warning}")


def _publish(folder: Path, output: Path) -> Path:
    """Takes the next free name, unless these very files are there already."""
    names = chain([folder.name], (f"{folder.name}-{number}" for number in count(2)))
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
