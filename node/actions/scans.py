"""What an operator can do to a scan, also while the node runs.

Each action is one transaction, and returns the scan as it then stands. `key`, `seen` and the
errors are those of `Operator.acting_on`.
"""

from sqlalchemy.orm import Session

from node import gate
from node.actions.guards import Operator, holds_with, resumes_with_its_images
from node.errors import NodeError
from node.gate import Action, Code
from node.records import deliveries
from node.records.events import move, record
from node.records.retention import note_removal
from node.records.spool import Spool
from node.records.states import UNSUCCESSFUL, State
from node.records.tables import Scan
from node.settings.scanners import scanner_name
from recon_core.types import Method


def retry(operator: Operator, key: str, *, seen: str | None = None) -> Scan:
    """Lets a scan go on from where it stopped, under today's settings."""
    settings = operator.settings
    with operator.acting_on(key, Action.RETRY, seen) as (session, scan):
        record(session, scan.id, "retry", actor=operator.name)
        if scan.state == State.HELD:  # Only then has the person been told of the doubt.
            scan.is_unconfirmed = False
        if resumes_with_its_images(settings, scan):
            scan.scanner = scanner_name(settings.scanners, gate.scanner_of(scan))
            gate.release(session, settings, scan, operator.name)
        else:
            _queue_again(session, scan, operator.name)
    return scan


def reprocess(
    operator: Operator, key: str, method: Method | None = None, *, seen: str | None = None
) -> Scan:
    """Reconstructs a scan again. That makes new series, and takes none out of a PACS."""
    with operator.acting_on(key, Action.REPROCESS, seen) as (session, scan):
        record(session, scan.id, "reprocess", {"method": method}, operator.name)
        scan.requested_method, scan.is_reprocessed = method, True
        _queue_again(session, scan, operator.name)
    return scan


def resend(
    operator: Operator, key: str, destination: str | None = None, *, seen: str | None = None
) -> Scan:
    """Sends the stored files again, to all of the scan's destinations or to any named one."""
    settings = operator.settings
    if destination is not None and not settings.destination(destination):
        known = ", ".join(entry.name for entry in settings.destinations)
        raise NodeError(f"no destination is named {destination!r}; there are: {known}")
    with operator.acting_on(key, Action.RESEND, seen) as (session, scan):
        current = deliveries.current_deliveries(scan)
        wanted = {destination} if destination else {delivery.destination for delivery in current}
        entries = [entry for entry in settings.destinations if entry.name in wanted]
        copies = {entry.name: entry.copy_name for entry in entries}
        for delivery in current:
            if (delivery.destination, delivery.series.deidentified_for) in copies.items():
                deliveries.enqueue(delivery)
                delivery.commit_requests = 0
                for image in delivery.images:
                    image.state = "pending"
        names = sorted(copies) or [gate.BY_RULE]
        record(session, scan.id, "resend", {"destinations": names}, operator.name)
        gate.send_to(session, settings, scan, names, operator.name)
    return scan


def release(operator: Operator, key: str, *, seen: str | None = None) -> Scan:
    """Sends an AI series that stayed on the node because the data cannot carry it."""
    with operator.acting_on(key, Action.RELEASE, seen) as (session, scan):
        record(session, scan.id, "ai released", {"run": scan.run}, operator.name)
        scan.ai_released_run = scan.run
        gate.release(session, operator.settings, scan, operator.name)
    return scan


def cancel(
    operator: Operator, key: str, reason: str | None = None, *, seen: str | None = None
) -> Scan:
    """Stops all work on a scan. Its raw data stays, and so do images that a PACS already has."""
    with operator.acting_on(key, Action.CANCEL, seen) as (session, scan):
        move(session, scan, State.CANCELLED, reason, operator.name)
        deliveries.cancel(session, scan)
    return scan


def acknowledge(
    operator: Operator, key: str, reason: str | None = None, *, seen: str | None = None
) -> Scan:
    """Accepts that a scan gave no images, stood out, or has series that stay on the node."""
    settings, name = operator.settings, operator.name
    with operator.acting_on(key, Action.ACKNOWLEDGE, seen) as (session, scan):
        record(session, scan.id, "acknowledged", {"reason": reason}, name)
        scan.is_flagged = False
        if scan.state in UNSUCCESSFUL:
            scan.needs_person = False
        found = holds_with(settings, scan, Code.FACE, Code.AI_DOUBT)
        for delivery in deliveries.deliveries_in(scan, "pending", "held"):
            if any(delivery.id in hold.deliveries for hold in found):
                delivery.state = "cancelled"
                deliveries.note(session, delivery, "kept back")
        if found and (deliveries.current_deliveries(scan) or scan.faults):
            gate.refresh(session, settings, scan, name)
        elif found:
            move(session, scan, State.CANCELLED, "all of its series stay on the node", name)
    return scan


def discard(
    operator: Operator, key: str, reason: str | None = None, *, seen: str | None = None
) -> Scan:
    """Removes a stopped scan's raw data for good. Its records and any images stay."""
    with operator.acting_on(key, Action.DISCARD, seen) as (session, scan):
        note_removal(session, scan, reason or "discarded", operator.name)
        scan.needs_person = False
    Spool(operator.settings.data_dir)[scan.id].raw.unlink(missing_ok=True)
    return scan


def _queue_again(session: Session, scan: Scan, actor: str) -> None:
    scan.worker_deaths = 0
    move(session, scan, State.QUEUED, actor=actor)
    deliveries.cancel(session, scan)
