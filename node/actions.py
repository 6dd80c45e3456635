"""What an operator can do to a scan. Each runs in one transaction, also while the node runs."""

import json

from sqlalchemy.orm import Session

from adapters.scan import Scanner
from node.audit.events import move, record
from node.audit.tables import Scan
from node.delivery import gate
from node.errors import NodeError
from node.intake.scanners import needs_reprocessing, scanner_name
from node.settings.file import Settings
from node.spool import Spool
from node.states import IN_PROGRESS, State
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
    gate.cancel(session, scan)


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
    gate.cancel(session, scan)
