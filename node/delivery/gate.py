"""Lets a scan out, sends it again, or stops it, each within the caller's transaction."""

from sqlalchemy.orm import Session

from adapters.scan import Scanner
from node.audit.columns import now
from node.audit.delivery_tables import Delivery
from node.audit.events import move, record
from node.audit.tables import Scan
from node.delivery import outbox
from node.delivery.progress import SENDING, current_deliveries, current_series, enqueue, refresh
from node.errors import NodeError
from node.identity.settling import decide, identity_row
from node.intake.scanners import orientation_hold
from node.settings.file import Settings
from node.states import State

_NO_DESTINATION = "no destination is configured; add one, then run `biasrecon scan retry`"


def release(session: Session, settings: Settings, scan: Scan, actor: str | None = None) -> None:
    """The one gate to sending: hold a reconstructed scan, or let it go.

    For a scan that is held already, its identity is looked up again and its held deliveries are
    tried again.
    """
    row = identity_row(scan)
    if row.status == "held" and scan.state == State.HELD:
        row.status, row.reason, row.updated_at = "pending", None, now()
    if row.status == "pending" and not settings.worklist:
        decide(session, scan, None)
    scanner = Scanner(**scan.scanner_details or {})
    reasons = [
        row.reason if row.status == "held" else None,
        orientation_hold(settings.scanners, scanner, scan.has_orientation, scan.fft_sign),
        None if settings.destinations else _NO_DESTINATION,
    ]
    if any(reasons):
        move(session, scan, State.HELD, ". Also: ".join(filter(None, reasons)), actor)
        return
    copies = {entry.name: entry.copy_name for entry in settings.destinations}
    for delivery in _deliveries(scan, "held"):
        series = delivery.series
        wanted = (delivery.destination, series.deidentified_for) in copies.items()
        if wanted and series.run == scan.run:
            enqueue(delivery)
            delivery.commit_requests = 0
        else:
            delivery.state = "cancelled"
    move(session, scan, State.DELIVERING, actor=actor)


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
        raise NodeError(_NO_DESTINATION)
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


def cancel(session: Session, scan: Scan) -> None:
    """Stop what is still to be sent or committed. A PACS keeps what it has."""
    for delivery in _deliveries(scan, "pending", "held"):
        delivery.state = "cancelled"
    for delivery in _deliveries(scan, "delivered", "cancelled"):
        delivery.next_attempt_at = delivery.transaction_uid = None


def withdraw(session: Session, scan: Scan, actor: str) -> list[Delivery]:
    """Retire the files of a former identity. Returns their deliveries that a PACS may hold."""
    cancel(session, scan)
    retired = [series for series in scan.series if not series.superseded_at]
    for series in retired:
        series.superseded_at = now()
    tried = [delivery for series in retired for delivery in series.deliveries if delivery.attempts]
    if retired:
        remove = [{"destination": d.destination, "series_uid": d.series.uid} for d in tried]
        record(session, scan.id, "withdrawn", {"remove": remove}, actor)
    return tried


def _deliveries(scan: Scan, *states: str) -> list[Delivery]:
    return [d for series in scan.series for d in series.deliveries if d.state in states]
