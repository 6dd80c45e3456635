"""One view of queues, destinations and disk, behind `status`, the metrics and the health check."""

import shutil
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from node.delivery.privacy import key_fault
from node.errors import DatabaseError, NewDatabaseError
from node.records.columns import now
from node.records.database import Database
from node.records.lock import problems_of_running_node
from node.records.search import NEED_A_PERSON
from node.records.states import State
from node.records.tables import Delivery, Removal, Run, Scan, ScanIdentity
from node.settings.file import Settings


@dataclass
class Queue:
    """The series that wait for one destination. `failing` counts among `pending`.

    Attributes:
        failing_seconds: For how long its tries have been failing.
    """

    pending: int = 0
    failing: int = 0
    held: int = 0
    oldest_pending_seconds: float = 0
    failing_seconds: float = 0


@dataclass
class Status:
    """Holds no patient data.

    Attributes:
        problems: What keeps the node itself from working. A PACS that is away is not among them.
        scans: The number in each state. Empty if the database is away.
        needing_a_person: The scans that are held, or that nobody has acknowledged.
        awaiting_worklist: The scans that are ready to go, but for the worklist's answer.
        open_removals: The series that a destination may still show under a former identity.
        outliers_last_day: The reconstructions in which a drift measure stood out.
    """

    running: bool
    problems: list[str]
    disk_free_bytes: int
    disk_total_bytes: int
    scans: dict[str, int] = field(default_factory=dict)
    needing_a_person: int = 0
    oldest_queued_seconds: float = 0
    awaiting_worklist: int = 0
    open_removals: int = 0
    outliers_last_day: int = 0
    destinations: dict[str, Queue] = field(default_factory=dict)

    @property
    def healthy(self) -> bool:
        return self.running and not self.problems


def take_status(settings: Settings, database: Database) -> Status:
    noted = problems_of_running_node(settings.data_dir)
    if not settings.data_dir.exists():
        raise NewDatabaseError(f"no node has run in {settings.data_dir} yet")
    disk = shutil.disk_usage(settings.data_dir)
    status = Status(noted is not None, noted or [], disk.free, disk.total)
    if disk.free < settings.storage.min_free_bytes:
        status.problems.append("the disk is low, so new scans are refused")
    try:
        with database.read() as session:
            _count_scans(session, status)
            status.destinations = _queues(session, [d.name for d in settings.destinations])
            status.problems += _key_faults(session, settings)
    except DatabaseError as error:
        status.problems.append(str(error))
    except NewDatabaseError:
        if not status.running:
            raise
        status.problems.append("the database is not available: it is gone, or not yet made")
    return status


def _key_faults(session: Session, settings: Settings) -> list[str]:
    names = [entry.name for entry in settings.destinations if entry.deidentified]
    return [fault for name in names if (fault := key_fault(session, settings.data_dir, name))]


def _count_scans(session: Session, status: Status) -> None:
    counts = session.execute(select(Scan.state, func.count()).group_by(Scan.state))
    status.scans = {str(state): 0 for state in State} | {str(state): n for state, n in counts}
    status.needing_a_person = session.scalar(select(func.count(Scan.id)).where(NEED_A_PERSON)) or 0
    oldest = select(func.min(Scan.updated_at)).where(Scan.state == State.QUEUED)
    status.oldest_queued_seconds = _age(session.scalar(oldest))
    unanswered = Scan.state == State.DELIVERING, ScanIdentity.status == "pending"
    waiting = select(func.count()).select_from(ScanIdentity).join(Scan).where(*unanswered)
    status.awaiting_worklist = session.scalar(waiting) or 0
    removals = select(func.count()).select_from(Removal).filter_by(confirmed_at=None)
    status.open_removals = session.scalar(removals) or 0
    recent = Run.finished_at > now() - timedelta(days=1)
    outliers = select(func.count()).select_from(Run).where(recent, Run.has_outlier)
    status.outliers_last_day = session.scalar(outliers) or 0


def _queues(session: Session, names: list[str]) -> dict[str, Queue]:
    queues = {name: Queue() for name in names}
    group = Delivery.destination, Delivery.state
    counts = func.count(), func.count(Delivery.error)
    times = func.min(Delivery.queued_at), func.min(Delivery.failing_since)
    waiting = select(*group, *counts, *times).where(Delivery.state.in_(["pending", "held"]))
    for name, state, count, failing, oldest, since in session.execute(waiting.group_by(*group)):
        queue = queues.setdefault(name, Queue())
        if state == "held":
            queue.held = count
        else:
            queue.pending, queue.oldest_pending_seconds = count, _age(oldest)
            queue.failing, queue.failing_seconds = failing, _age(since)
    return queues


def _age(time: datetime | None) -> float:
    """Never negative, though the clock may have been put back."""
    return max(0, round((now() - time).total_seconds(), 1)) if time else 0
