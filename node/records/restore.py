"""Notices that the records have gone back in time, and marks the scans that this puts in doubt.

An operator may have corrected or cancelled any scan that was in flight, and no row says so now.
"""

from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from node.records.events import read_head, record
from node.records.states import State
from node.records.tables import Delivery, Event, Scan, Series

BACKUP_MARK = "backup.txt"
"""Marks a backup, and so a data folder that was copied from one."""


def notice_restore(session: Session, data_dir: Path) -> bool:
    """Called before anything else is written. True if the records were restored or lost."""
    last = session.scalar(select(func.max(Event.number))) or 0
    head = read_head(data_dir)
    noted = (head or "").partition(":")[0]
    if (data_dir / BACKUP_MARK).exists():
        sign = "the data folder is a copy of a backup"
    elif noted.isdecimal() and int(noted) > last:
        sign = "the database is older than the data folder"
    elif not last and any(data_dir.glob("images/*/*")):
        sign = "the database is empty, but the data folder is not"
    else:
        return False
    # A series that awaits commitment is sent again if the PACS lacks it.
    is_open = Delivery.state.in_(["pending", "held"]) | Delivery.next_attempt_at.is_not(None)
    is_finished = Scan.state.in_([State.DELIVERED, State.COMMITTED, State.STORED])
    sending = select(Series.scan_id).join(Delivery).where(is_open)
    session.execute(
        update(Scan).where(~is_finished | Scan.id.in_(sending)).values(is_unconfirmed=True)
    )
    # A correction must assume that the PACS has them.
    session.execute(update(Delivery).where(is_open, Delivery.attempts == 0).values(attempts=1))
    record(session, None, "restored", {"sign": sign, "head": head})
    return True


def last_restore(session: Session) -> datetime | None:
    restores = select(Event.at).where(Event.scan_id.is_(None), Event.kind == "restored")
    return session.scalar(restores.order_by(Event.number.desc()).limit(1))
