"""The moves of one delivery, and the deliveries of a scan."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from node.records.columns import now
from node.records.events import record
from node.records.tables import Delivery, Scan, Series

MIN_WAIT, MAX_WAIT = timedelta(seconds=1), timedelta(seconds=60)

log = logging.getLogger(__name__)


def next_try(failing_since: datetime) -> datetime:
    """Waiting as long again as the trouble has lasted doubles the wait each time."""
    return now() + min(max(now() - failing_since, MIN_WAIT), MAX_WAIT)


def since(start: datetime | None) -> datetime:
    """The start of some trouble: now if it is new, or if the clock was put back before it."""
    return min(start or now(), now())


def due(destination: str, state: str, max_wait: timedelta = timedelta()) -> Select[Delivery]:
    """A destination's deliveries in this state whose time has come, oldest first.

    Args:
        max_wait: How long a commitment report may take. A longer wait shows a clock put back.
    """
    time, at = now(), Delivery.next_attempt_at
    awaits_report = Delivery.transaction_uid.is_not(None) & (at <= time + max_wait)
    has_come = (at <= time) | ((at > time + MAX_WAIT) & ~awaits_report)
    waiting = select(Delivery).where(Delivery.destination == destination, Delivery.state == state)
    return waiting.where(has_come).order_by(at <= time, at, Delivery.id)


def current_series(scan: Scan) -> list[Series]:
    """The series of the last reconstruction, under the present identity."""
    return [series for series in scan.series if series.run == scan.run and not series.superseded_at]


def current_deliveries(scan: Scan) -> list[Delivery]:
    deliveries = (delivery for series in current_series(scan) for delivery in series.deliveries)
    return [delivery for delivery in deliveries if delivery.state != "cancelled"]


def enqueue(delivery: Delivery) -> None:
    """Put a delivery at the end of its queue with a clean slate."""
    delivery.state, delivery.next_attempt_at = "pending", now()
    delivery.queued_at = now()
    delivery.transaction_uid = delivery.delivered_at = delivery.committed_at = None
    clear_failures(delivery)


def clear_failures(delivery: Delivery) -> None:
    delivery.error = delivery.failing_since = delivery.no_room_since = None
    delivery.failures = 0


def postpone(session: Session, delivery: Delivery, reason: str) -> None:
    """Try again later. Only a new reason is recorded, however long an outage lasts."""
    if reason != delivery.error:
        note(session, delivery, "delivery postponed", reason=reason)
        log.warning(
            "scan %s waits for %s: %s", delivery.series.scan_id, delivery.destination, reason
        )
    delivery.error, delivery.failing_since = reason, since(delivery.failing_since)
    delivery.next_attempt_at = next_try(delivery.failing_since)


def hold(session: Session, delivery: Delivery, reason: str) -> None:
    """For a cause that only trying showed. The gate reports it from here on."""
    delivery.state, delivery.error, delivery.next_attempt_at = "held", reason, None
    note(session, delivery, "delivery held", reason=reason)


def note(session: Session, delivery: Delivery, kind: str, **data: object) -> None:
    where = {"destination": delivery.destination, "series_uid": delivery.series.uid}
    record(session, delivery.series.scan_id, kind, where | data)


def cancel(session: Session, scan: Scan) -> None:
    """Stop what is still to be sent or committed. A PACS keeps what it has."""
    scan.to_issue, scan.faults = [], []
    for delivery in deliveries_in(scan, "pending", "held"):
        delivery.state = "cancelled"
    for delivery in deliveries_in(scan, "delivered", "cancelled"):
        delivery.next_attempt_at = delivery.transaction_uid = None


def deliveries_in(scan: Scan, *states: str) -> list[Delivery]:
    return [d for series in scan.series for d in series.deliveries if d.state in states]
