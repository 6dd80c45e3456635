"""Reconstructing a scan again from its record, to compare the pixels."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from adapters.dicom.images import ImageSeries
from node.errors import NodeError
from node.pipeline import Finishing, reconstruct_scan
from node.records.images import load_images
from node.records.spool import Spool
from node.records.tables import Run, Scan
from node.settings.delivery import Rule
from node.settings.file import Settings
from node.settings.intake import ScannerEntry
from node.worker.job import open_raw
from recon_core.files import file_sha256
from recon_core.types import Options


@dataclass(frozen=True)
class Comparison:
    """One series, then and now.

    Attributes:
        difference: The largest difference in a pixel, as a fraction of the brightest one.
        changed: What is no longer as recorded, such as the device or the weights.
    """

    series: str
    difference: float
    changed: list[str]


def replay(
    settings: Settings,
    scan: Scan,
    run: Run,
    model: Path | None = None,
    device: str | None = None,
) -> Iterator[Comparison]:
    """Repeats `run` with its own settings. `model` and `device` stand in for the recorded ones."""
    raw = Spool(settings.data_dir)[scan.id].raw
    if not raw.exists():
        raise NodeError(f"the raw data of scan {scan.id} has been removed")
    if file_sha256(raw) != scan.raw_sha256:
        raise NodeError(f"the raw data of scan {scan.id} has changed since it arrived")
    used = run.settings
    # A GPU is recorded by its product name, which is no device to ask for.
    on_cpu = run.reconstructions[0].provenance["device"] == "cpu"
    options = Options(
        used["method"],
        used["fpc"],
        used["rpa"],
        model or (Path(used["model"]) if used["model"] else None),
        device or ("cpu" if on_cpu else used["device"] or "cuda"),
        used["seed"],
        used.get("denoising", "medium"),
    )
    scanners = [ScannerEntry(**used["scanner"])] if used["scanner"] else []
    rules = [Rule(spokes=used.get("spokes"))]
    settings.scratch_dir.mkdir(exist_ok=True)
    opened = open_raw(raw, settings.model_copy(update={"scanners": scanners, "rules": rules}))
    rows = {(row.series_index, row.method): row for row in run.reconstructions}
    finishing = Finishing(**used.get("finishing", {}))
    for done in reconstruct_scan(opened, options, used["conventional"], finishing=finishing):
        row = rows.pop((done.images.facts.index, done.provenance.method), None)
        if row is None:
            raise NodeError(f"the replay made series {done.images.name}, which the record lacks")
        changed = [
            f"{name} was {row.provenance.get(name)}, is {value}"
            for name, value in asdict(done.provenance).items()
            if row.provenance.get(name) != value
        ]
        if opened.noise_source != used["noise_source"]:
            changed.append(f"noise_source was {used['noise_source']}, is {opened.noise_source}")
        then = load_images(settings.data_dir, row)
        if then.facts.steps != done.images.facts.steps:
            changed.append(f"stages were {then.facts.steps}, are {done.images.facts.steps}")
        difference = _difference(then, done.images)
        yield Comparison(done.images.name, difference, changed)
    if rows:
        raise NodeError(f"the replay made {len(rows)} series fewer than the record holds")


def _difference(then: ImageSeries, now: ImageSeries) -> float:
    if then.pixels.shape != now.pixels.shape:
        return 1.0
    old = then.magnitudes
    return float(np.abs(old - now.magnitudes).max() / (old.max() or 1))
