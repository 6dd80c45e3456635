"""What operators have said of scans, kept in files too, so that it outlives the database.

`assignments/<scan id>.json` holds the last assignment that covered a scan.
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.scan import Identity
from node.identity.matching import DoubtError
from node.records.restore import last_restore
from node.records.tables import Event
from recon_core.files import write_durably

_FOLDER = "assignments"


class Assignment(BaseModel, frozen=True):
    format: Literal[1] = 1
    identity: Identity
    covers_exam: bool
    by: str
    at: datetime


def keep_assignment(data_dir: Path, scan_id: str, assignment: Assignment) -> None:
    path = _path(data_dir, scan_id)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_durably(path, assignment.model_dump_json().encode())


def forgotten_assignment(session: Session, data_dir: Path, scan_id: str) -> Assignment | None:
    """The scan's last assignment, if the database is from before it."""
    path = _path(data_dir, scan_id)
    if not path.exists():
        return None
    assignment = _read(path)
    events = select(Event).filter_by(scan_id=scan_id, kind="identified")
    known = [e.at for e in session.scalars(events) if json.loads(e.data)["source"] == "operator"]
    if not (assignment or known):
        raise DoubtError(f"an operator's assignment for scan {scan_id} can no longer be read")
    return assignment if assignment and all(at < assignment.at for at in known) else None


def assigned_in_lost_time(session: Session, data_dir: Path) -> list[str]:
    """The ids of the scans that were assigned in the time that the last restore undid."""
    if not (restored := last_restore(session)):
        return []
    before = select(Event.at).where(Event.at < restored).order_by(Event.number.desc()).limit(1)
    if not (since := session.scalar(before)):  # Rebuilt rows ask for theirs one by one.
        return []
    kept = {path.stem: _read(path) for path in (data_dir / _FOLDER).glob("*.json")}
    return sorted(key for key, one in kept.items() if not one or since <= one.at <= restored)


def _read(path: Path) -> Assignment | None:
    try:
        return Assignment.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _path(data_dir: Path, scan_id: str) -> Path:
    return data_dir / _FOLDER / f"{scan_id}.json"
