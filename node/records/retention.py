"""Removing raw data that has done its job. It runs only if `storage.keep_raw_days` is set."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from node.records.columns import now
from node.records.database import Database
from node.records.events import record
from node.records.spool import Spool
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings

_BATCH = 100


def note_removal(session: Session, scan: Scan, why: str, actor: str | None = None) -> None:
    """Records that a scan's raw data is gone. Remove the file once that is committed."""
    scan.raw_removed_at = now()
    record(session, scan.id, "raw_removed", {"why": why, "bytes": scan.raw_bytes}, actor)


def remove_old_raw(settings: Settings, database: Database) -> bool:
    """Removes one batch. True if there may be more."""
    storage, spool = settings.storage, Spool(settings.data_dir)
    if storage.keep_raw_days is None:
        return False
    safe = [State.COMMITTED, State.DELIVERED] if storage.remove_uncommitted else [State.COMMITTED]
    original = aliased(Scan)
    done_with = select(original.id).where(
        original.raw_removed_at.is_not(None), original.state.in_(safe)
    )
    is_spare = (Scan.state == State.REJECTED) & Scan.duplicate_of.in_(done_with)
    due = select(Scan).where(
        Scan.raw_removed_at.is_(None),
        Scan.state.in_(safe) | is_spare,
        Scan.updated_at < now() - timedelta(days=storage.keep_raw_days),
    )
    # The record comes before the removal, so the last batch is removed again in case of a crash.
    last = select(Scan.id).where(Scan.raw_removed_at.is_not(None))
    with database.write() as session:
        unsure = list(session.scalars(last.order_by(Scan.raw_removed_at.desc()).limit(_BATCH)))
        scans = list(session.scalars(due.limit(_BATCH)))
        for scan in scans:
            why = f"{scan.state} for more than {storage.keep_raw_days:g} days"
            note_removal(session, scan, why)
    for scan_id in unsure + [scan.id for scan in scans]:
        spool[scan_id].raw.unlink(missing_ok=True)
    return bool(scans)
