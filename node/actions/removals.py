"""Images that went out under a wrong identity stay an open task until a person has removed them."""

from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from adapters.dicom.uids import is_uid
from node.actions.guards import Operator
from node.errors import NodeError
from node.records.columns import now
from node.records.events import record
from node.records.search import find_scans
from node.records.tables import Removal, Series


def open_removals(session: Session, scan_ids: Collection[str] | None = None) -> Sequence[Removal]:
    """Oldest first, of these scans or of all."""
    tasks = select(Removal).join(Series).where(Removal.confirmed_at.is_(None))
    if scan_ids is not None:
        tasks = tasks.where(Series.scan_id.in_(scan_ids))
    return session.scalars(tasks.options(joinedload(Removal.series)).order_by(Removal.id)).all()


def find_removals(session: Session, key: str, destination: str | None = None) -> list[Removal]:
    """The open tasks of a scan, or of the study or series with this UID, at one destination."""
    key = key.strip()
    tasks = open_removals(session, [scan.id for scan in find_scans(session, key)])
    if is_uid(key):  # Not the other studies that these scans have been in.
        tasks = [task for task in tasks if key in (task.series.uid, task.series.study_uid)]
    found = [task for task in tasks if destination in (None, task.destination)]
    if not found:
        where = f" at {destination}" if destination else ""
        raise NodeError(f"nothing of {key} waits to be removed{where}")
    if len(names := sorted({task.destination for task in found})) > 1:
        raise NodeError(f"images of {key} are at {' and '.join(names)}; name one destination")
    return found


def confirm(operator: Operator, numbers: Collection[int]) -> list[Removal]:
    """Closes tasks on a person's word that the destination no longer shows their images."""
    with operator.database.write() as session:
        tasks = {task.id: task for task in open_removals(session)}
        if unknown := sorted(set(numbers) - set(tasks)):
            raise NodeError(f"no open removal task has the number {unknown[0]}")
        confirmed = [tasks[number] for number in sorted(set(numbers))]
        for task in confirmed:
            task.confirmed_at, task.confirmed_by = now(), operator.name
            where = {"destination": task.destination, "series_uid": task.series.uid}
            record(session, task.series.scan_id, "removal confirmed", where, operator.name)
    return confirmed
