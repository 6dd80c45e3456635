"""Checking the chain of events, and the rows and files that it vouches for."""

import json
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from node.records.events import GENESIS, link_hash, run_fingerprint
from node.records.spool import Spool
from node.records.states import State
from node.records.tables import Event, Run, Scan, Series
from recon_core.files import file_sha256


def chain_faults(session: Session, heads: list[str]) -> Iterator[str]:
    """Edited, removed and reordered events. `heads` are links noted earlier, as NUMBER:HASH."""
    missing = set(heads)
    number, previous = 0, GENESIS
    events = select(Event.__table__).order_by(Event.number).execution_options(yield_per=5000)
    for event in session.execute(events):
        if event.number != number + 1:
            yield f"events {number + 1} to {event.number - 1} are missing"
        elif event.hash != link_hash(previous, event):
            yield f"event {event.number} was edited or moved, or the one before it was replaced"
        number, previous = event.number, event.hash
        missing.discard(f"{number}:{previous}")
    for head in sorted(missing):
        yield f"the chain no longer holds the link {head}: it was cut short or rewritten"
    rowless = select(Event.scan_id).distinct().outerjoin(Scan, Scan.id == Event.scan_id)
    for scan_id in session.scalars(rowless.where(Scan.id.is_(None), Event.scan_id.is_not(None))):
        yield f"scan {scan_id}: its row is missing"


def spool_faults(data_dir: Path) -> Iterator[str]:
    """Scans in the spool whose origin is lost, whether or not they have a row."""
    spool = Spool(data_dir)
    for scan_id in spool.ids():
        try:
            if spool[scan_id].has_data() and not spool[scan_id].arrival():
                yield f"scan {scan_id}: its arrival.json is missing from the spool"
        except (OSError, ValueError, KeyError, TypeError):
            yield f"scan {scan_id}: its arrival.json cannot be read"


def scan_faults(session: Session, data_dir: Path | None) -> Iterator[str]:
    """Rows that differ from their events and, given `data_dir`, files that have changed."""
    scans = select(Scan).options(
        selectinload(Scan.events),
        selectinload(Scan.runs).selectinload(Run.reconstructions),
        selectinload(Scan.series).selectinload(Series.images),
    )
    for scan in session.scalars(scans.execution_options(yield_per=100)):
        try:
            faults = list(_row_faults(scan))
        except (ValueError, KeyError, TypeError):
            faults = ["one of its events cannot be read"]
        if data_dir:
            faults += _file_faults(scan, data_dir)
        yield from (f"scan {scan.id}: {fault}" for fault in faults)


def _row_faults(scan: Scan) -> Iterator[str]:
    def said(kind: str) -> list[dict]:
        return [json.loads(event.data) for event in scan.events if event.kind == kind]

    comparisons = {
        "state": (scan.state, [State.RECEIVING, *(move["to"] for move in said("state"))][-1]),
        "raw data": (
            (scan.raw_sha256, bool(scan.raw_removed_at)),
            (next((data["sha256"] for data in said("spooled")), None), bool(said("raw_removed"))),
        ),
        "patient, scanner or protocol": ([scan.filing()], said("filed")[-1:] or [Scan.UNFILED]),
        "reconstructions": (
            {run.number: run_fingerprint(run) for run in scan.runs},
            {data["run"]: data["sha256"] for data in said("reconstructed")},
        ),
        "images": (
            {s.uid: {image.uid: image.sha256 for image in s.images} for s in scan.series},
            {data["series_uid"]: data["files"] for data in said("issued")},
        ),
    }
    if not said("arrived"):
        yield "no event tells of its arrival"
    for name, (rows, events) in comparisons.items():
        if rows != events:
            yield f"the record of its {name} differs from the events"


def _file_faults(scan: Scan, data_dir: Path) -> Iterator[str]:
    files = {data_dir / r.file: r.file_sha256 for run in scan.runs for r in run.reconstructions}
    files |= {data_dir / s.folder / i.file: i.sha256 for s in scan.series for i in s.images}
    if scan.raw_sha256 and not scan.raw_removed_at:
        files[Spool(data_dir)[scan.id].raw] = scan.raw_sha256
    for path, sha256 in files.items():
        try:
            if file_sha256(path) != sha256:
                yield f"{path} has changed"
        except OSError as error:
            yield f"{path}: {error.strerror}"
