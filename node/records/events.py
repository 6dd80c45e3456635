"""The append-only chain of events, and the moves between states that it records."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Row, inspect, select
from sqlalchemy.orm import Session

from node.errors import NodeError
from node.records.columns import Base, now, storable
from node.records.states import MOVES, NEEDS_REASON, State
from node.records.tables import Event, Run, Scan

GENESIS = "0" * 64
HEAD_FILE = "audit.head"
"""The chain's last link, noted outside the database. It shows if the chain's end is cut off."""

# Listed, so that a column added later leaves older fingerprints valid.
_RUN = "number started_at finished_at software settings notes has_outlier"
_RECONSTRUCTION = (
    "series_index label method model_name model_sha256 provenance noise_level delta_shift gamma "
    "held_out_error outliers adaptation timings sampling file file_sha256 pixels_sha256"
)


def link_hash(previous: str, event: Event | Row[Any]) -> str:
    """The SHA-256 over an event and the hash of the one before it."""
    at = event.at.isoformat(timespec="microseconds")
    fields = [previous, event.number, at, event.scan_id, event.kind, event.actor, event.data]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def record(
    session: Session,
    scan_id: str | None,
    kind: str,
    data: Mapping[str, Any] | None = None,
    actor: str | None = None,
) -> None:
    """Appends an event within a `Database.write` transaction. Without an actor, the node did it."""
    last = select(Event.number, Event.hash).order_by(Event.number.desc()).limit(1)
    with session.no_autoflush:
        number, previous = session.info.get("head") or session.execute(last).first() or (0, GENESIS)
    event = Event(
        number=number + 1,
        at=now(),
        scan_id=scan_id,
        kind=kind,
        actor=storable(actor or "node"),
        data=json.dumps(data or {}, sort_keys=True, default=str),
    )
    event.hash = link_hash(previous, event)
    session.add(event)
    session.info["head"] = event.number, event.hash
    if actor:
        session.info["actor"] = actor


def move(
    session: Session, scan: Scan, state: State, reason: str | None = None, actor: str | None = None
) -> None:
    """Changes a scan's state and records that. Staying in a state only renews the reason.

    Raises:
        NodeError: The state table has no such move.
    """
    old, state = scan.state, State(state)
    if state in NEEDS_REASON and not reason:
        raise ValueError(f"a scan cannot become {state} without a reason")
    error = storable(reason) if reason and state in NEEDS_REASON else None
    if (state, error) == (old, scan.error):
        return
    if state != old and state not in MOVES[old]:
        raise NodeError(f"scan {scan.id} is {old}, so it cannot become {state}")
    if state != old:
        scan.previous_state = old
    scan.state, scan.error, scan.updated_at = state, error, now()
    scan.needs_person = state in NEEDS_REASON and not scan.duplicate_of  # A duplicate lost nothing.
    record(session, scan.id, "state", {"from": old, "to": state, "reason": reason}, actor)
    session.info.setdefault("moves", []).append((scan.id, state))


def record_filings(session: Session, *_: object) -> None:
    """Before each flush, records any change in what a scan is listed under, whoever made it."""
    for scan in [*session.new, *session.dirty]:
        if isinstance(scan, Scan):
            fields = inspect(scan).attrs
            if any(fields[name].history.has_changes() for name in Scan.UNFILED):
                record(session, scan.id, "filed", scan.filing(), session.info.get("actor"))


def write_head(data_dir: Path, number: int, link: str) -> None:
    """Overwrites one record of fixed width in place, which needs no free disk space."""
    descriptor = os.open(data_dir / HEAD_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, f"{number:020}:{link}\n".encode())
    finally:
        os.close(descriptor)


def read_head(data_dir: Path) -> str | None:
    """The last link that was noted, as NUMBER:HASH."""
    file = data_dir / HEAD_FILE
    return (file.read_text(errors="replace").strip().lstrip("0") or None) if file.exists() else None


def run_fingerprint(run: Run) -> str:
    """The hash that ties a run's rows to the chain."""
    rows = [_values(run, _RUN), *(_values(row, _RECONSTRUCTION) for row in run.reconstructions)]
    return hashlib.sha256(json.dumps(rows, sort_keys=True, default=str).encode()).hexdigest()


def _values(row: Base, names: str) -> list[object]:
    values = (getattr(row, name) for name in names.split())
    return [storable(value) if isinstance(value, str) else value for value in values]
