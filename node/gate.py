"""Holds a scan or lets it out, within the caller's transaction."""

from sqlalchemy.orm import Session

from adapters.scan import Scanner
from node.identity.settling import decide, identity_row
from node.records.columns import now
from node.records.deliveries import (
    deliveries_in,
    enqueue,
)
from node.records.events import move
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings
from node.settings.scanners import orientation_hold

NO_DESTINATION = "no destination is configured; add one, then run `biasrecon scan retry`"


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
        None if settings.destinations else NO_DESTINATION,
    ]
    if any(reasons):
        move(session, scan, State.HELD, ". Also: ".join(filter(None, reasons)), actor)
        return
    copies = {entry.name: entry.copy_name for entry in settings.destinations}
    for delivery in deliveries_in(scan, "held"):
        series = delivery.series
        wanted = (delivery.destination, series.deidentified_for) in copies.items()
        if wanted and series.run == scan.run:
            enqueue(delivery)
            delivery.commit_requests = 0
        else:
            delivery.state = "cancelled"
    move(session, scan, State.DELIVERING, actor=actor)
