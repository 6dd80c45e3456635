"""What an operator can do to a scan. Each runs in one transaction, also while the node runs."""

import json

from sqlalchemy.orm import Session

from adapters.scan import Scanner
from node import gate
from node.delivery import outbox
from node.errors import NodeError
from node.records import deliveries
from node.records.deliveries import SENDING, current_deliveries, current_series, enqueue, refresh
from node.records.events import move, record
from node.records.spool import Spool
from node.records.states import IN_PROGRESS, State
from node.records.tables import Scan
from node.settings.file import Settings
from node.settings.scanners import needs_reprocessing, scanner_name
from recon_core.types import Method

_STOPPED = (State.FAILED, State.REJECTED, State.INCOMPLETE, State.CANCELLED)


def retry(session: Session, settings: Settings, scan: Scan, actor: str) -> None:
    """Lets a scan go on from where it stopped, under today's settings."""
    if scan.state not in (State.HELD, *_STOPPED):
        raise NodeError(f"scan {scan.id} is {scan.state}, so there is nothing to retry")
    record(session, scan.id, "retry", actor=actor)
    scanner = Scanner(**scan.scanner_details or {})
    if _has_images_to_send(scan) and not needs_reprocessing(
        settings.scanners, scanner, scan.fft_sign
    ):
        scan.scanner = scanner_name(settings.scanners, scanner)
        gate.release(session, settings, scan, actor)
    else:
        _queue_again(session, settings, scan, actor)


def reprocess(
    session: Session, settings: Settings, scan: Scan, actor: str, method: Method | None = None
) -> None:
    """Reconstructs a scan again. That makes new series, and takes none out of a PACS."""
    if scan.state in (*IN_PROGRESS, State.DELIVERING):
        raise NodeError(f"scan {scan.id} is still {scan.state}; wait for it or cancel it first")
    record(session, scan.id, "reprocess", {"method": method}, actor)
    scan.requested_method, scan.is_reprocessed = method, True
    _queue_again(session, settings, scan, actor)


def cancel(session: Session, scan: Scan, actor: str, reason: str | None = None) -> None:
    """Stops all work on a scan. Its raw data stays, and so do images that a PACS already has."""
    move(session, scan, State.CANCELLED, reason, actor)
    deliveries.cancel(session, scan)


def _has_images_to_send(scan: Scan) -> bool:
    """A scan that was cancelled on its way out goes on with the same files and UIDs."""
    last = json.loads([event for event in scan.events if event.kind == "state"][-1].data)
    was_leaving = scan.state == State.CANCELLED and last["from"] in (State.HELD, State.DELIVERING)
    return scan.state == State.HELD or was_leaving


def _queue_again(session: Session, settings: Settings, scan: Scan, actor: str) -> None:
    entry = Spool(settings.data_dir)[scan.id]
    ending = entry.ending()
    if not ending or ending.state != State.QUEUED:
        raise NodeError(f"scan {scan.id} did not arrive whole; send it again")
    if scan.raw_removed_at or not entry.raw.exists():
        raise NodeError(f"the raw data of scan {scan.id} has been removed")
    scan.worker_deaths = 0
    move(session, scan, State.QUEUED, actor=actor)
    deliveries.cancel(session, scan)


def resend(
    session: Session, settings: Settings, scan: Scan, actor: str, destination: str | None = None
) -> None:
    """Send the stored files again, to all of the scan's destinations or to any named one."""
    if scan.state not in SENDING or not current_series(scan):
        raise NodeError(f"scan {scan.id} is {scan.state} and has no DICOM files to send again")
    configured = {entry.name: entry for entry in settings.destinations}
    if destination is None:
        names = {delivery.destination for delivery in current_deliveries(scan)} & set(configured)
        entries = [configured[name] for name in sorted(names)] or outbox.route(settings, scan)
    elif destination in configured:
        entries = [configured[destination]]
    else:
        raise NodeError(
            f"no destination is named {destination!r}; there are: {', '.join(configured)}"
        )
    if not entries:
        raise NodeError(gate.NO_DESTINATION)
    plan = outbox.plan(session, scan, entries)
    outbox.enter(session, scan, plan, outbox.write_files(settings.data_dir, plan))
    wanted = {(entry.name, entry.copy_name) for entry in entries}
    for delivery in current_deliveries(scan):
        if (delivery.destination, delivery.series.deidentified_for) in wanted:
            enqueue(delivery)
            delivery.commit_requests = 0
            for image in delivery.images:
                image.state = "pending"
    record(session, scan.id, "resend", {"destinations": [entry.name for entry in entries]}, actor)
    refresh(session, scan)
