"""The queue of scans as rows: taking the next one, and recording how it went."""

import json
import math
import shutil
from collections.abc import Collection, Sequence
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from node.gate import release
from node.records.columns import now
from node.records.database import Database
from node.records.events import move, record, run_fingerprint
from node.records.images import images_folder
from node.records.outliers import flag_outliers
from node.records.states import State
from node.records.tables import Reconstruction, Run, Scan
from node.settings.file import Settings
from node.worker.messages import Died, Done, SeriesRecord
from recon_core.files import sync

MAX_DEATHS = 3
_MAX_PARAMETERS = 10_000
SOFTWARE = f"biasrecon {version('biasrecon')}"
_WAITING = State.QUEUED, State.RECONSTRUCTING


def waiting(session: Session) -> Sequence[str]:
    """The queue's ids, oldest first. A scan whose worker has died goes behind the others.

    A scan that is `reconstructing` between two jobs was interrupted, and so is waiting too.
    """
    in_order = select(Scan.id).where(Scan.state.in_(_WAITING))
    return session.scalars(in_order.order_by(Scan.worker_deaths, Scan.received_at)).all()


def claim(session: Session, scan_id: str) -> Scan | None:
    """Moves a scan to `reconstructing`. None if it has left the queue, or is a duplicate."""
    scan = session.get_one(Scan, scan_id)
    if scan.state in _WAITING:
        move(session, scan, State.QUEUED, "the reconstruction was interrupted")
        if not _reject_duplicate(session, scan, Scan.raw_sha256 == scan.raw_sha256):
            move(session, scan, State.RECONSTRUCTING)
            return scan
    return None


def reconstructed(database: Database, raw_hashes: Collection[str]) -> set[str]:
    """Which of these hashes belong to raw data that is in the spool and has proved whole."""
    proved = select(Scan.raw_sha256).where(
        (Scan.run > 0) | Scan.duplicate_of.is_not(None), Scan.raw_removed_at.is_(None)
    )
    hashes = list(raw_hashes)
    found: set[str | None] = set()
    with database.read() as session:
        for start in range(0, len(hashes), _MAX_PARAMETERS):
            some = hashes[start : start + _MAX_PARAMETERS]
            found.update(session.scalars(proved.where(Scan.raw_sha256.in_(some))))
    return set(filter(None, found))


def count_death(session: Session, scan: Scan, death: Died) -> None:
    scan.worker_deaths += 1
    if scan.worker_deaths < MAX_DEATHS:
        move(session, scan, State.QUEUED, f"the worker died: {death.reason}")
    else:
        reason = f"the worker died {scan.worker_deaths} times on this scan; last, {death.reason}"
        move(session, scan, State.FAILED, reason)


def finish(
    session: Session, settings: Settings, scan: Scan, done: Done, folder: Path, started: datetime
) -> None:
    """Takes over the images in `folder`, records the run, and lets the scan go on."""
    if done.series:
        if _reject_duplicate(session, scan, Scan.content_sha256 == done.content_sha256):
            return
        scan.content_sha256 = done.content_sha256
    scan.run += 1
    scan.worker_deaths = 0
    scan.has_orientation, scan.fft_sign = done.has_orientation, done.fft_sign
    home = images_folder(settings.data_dir, scan.id, scan.run)
    rows = [_row(series, home.relative_to(settings.data_dir)) for series in done.series]
    flag_outliers(session, scan, [row for row in rows if row.method == done.settings["method"]])
    run = Run(
        scan=scan,
        number=scan.run,
        started_at=started,
        finished_at=now(),
        software=SOFTWARE,
        settings=done.settings,
        notes=list(done.notes),
        has_outlier=any(row.outliers for row in rows) or bool(done.settings.get("dead_channels")),
        reconstructions=rows,
    )
    session.add(run)
    scan.is_flagged = run.has_outlier
    record(session, scan.id, "reconstructed", {"run": run.number, "sha256": run_fingerprint(run)})
    if not done.series:
        move(session, scan, State.STORED, "a noise measurement, kept for the scans that name it")
        return
    _publish(folder, home)
    release(session, settings, scan)


def _reject_duplicate(session: Session, scan: Scan, is_same: ColumnElement[bool]) -> bool:
    """The same scan is delivered once, unless an operator asks for it to be reprocessed."""
    scan.duplicate_of = None
    if scan.run or scan.is_reprocessed:
        return False
    twins = select(Scan.id).where(is_same, Scan.run > 0, Scan.state != State.CANCELLED)
    if original := session.scalar(twins.order_by(Scan.received_at).limit(1)):
        scan.duplicate_of = original
        move(session, scan, State.REJECTED, f"a duplicate of scan {original}")
    return original is not None


def _publish(folder: Path, home: Path) -> None:
    if not folder.exists():  # An earlier try moved it, and then could not commit.
        return
    shutil.rmtree(home, ignore_errors=True)
    home.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(home)
    for parent in home.parents[:3]:
        sync(parent)


def _row(series: SeriesRecord, folder: Path) -> Reconstruction:
    # JSON has no NaN or infinity, so they are stored as null.
    fit = json.loads(json.dumps(asdict(series.adaptation)), parse_constant=lambda _: None)
    provenance = series.provenance
    shifts = [gain - 1 for gain in fit["delta"] if gain is not None]
    return Reconstruction(
        series_index=series.index,
        label=series.label,
        method=provenance.method,
        model_name=provenance.model_name,
        model_sha256=provenance.model_sha256,
        provenance=asdict(provenance),
        noise_level=fit["noise_level"],
        delta_shift=math.hypot(*shifts) / math.sqrt(len(shifts)) if shifts else None,
        gamma=fit["gamma"],
        held_out_error=fit["held_out_error"],
        outliers=[],
        adaptation=fit,
        timings=series.timings,
        sampling=series.sampling,
        file=str(folder / series.file),
        file_sha256=series.file_sha256,
        pixels_sha256=series.pixels_sha256,
    )
