"""Asks the worklist about scans as they arrive, while their orders are still on it."""

import logging
from collections.abc import Callable
from datetime import date, datetime

from pydantic import TypeAdapter
from sqlalchemy import select

from adapters.dicom.text import check_identity
from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.worklist import Order, find_orders
from adapters.scan import Identity, RefusedError
from node.identity.exam import Header
from node.identity.settling import decide, identity_row
from node.peers import dicom_peer
from node.records.columns import now
from node.records.database import Database
from node.records.deliveries import next_try
from node.records.events import move, record
from node.records.states import State
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings

ORDERS = TypeAdapter(list[Order])

log = logging.getLogger(__name__)


def candidates(settings: Settings, header: Header) -> list[Order]:
    """The orders of the scan's patient ID or, without one, those of its day. Raises PeerError."""
    patient_id = header.identity.patient_id
    return ask(settings, patient_id=patient_id, day=None if patient_id else header.day)


def ask(
    settings: Settings, *, patient_id: str = "", accession: str = "", day: date | None = None
) -> list[Order]:
    """The orders with these values. There are none without a worklist. Raises PeerError."""
    try:
        check_identity(Identity(patient_id, accession=accession))
    except RefusedError:
        return []
    if settings.worklist is None:
        return []
    peer = dicom_peer(settings, settings.worklist)
    return find_orders(peer, patient_id=patient_id, accession=accession, day=day)


class Resolver:
    """Settles or holds each pending identity. A failed query leaves it pending, to be retried."""

    def __init__(self, settings: Settings, database: Database, wake: Callable[[], None]) -> None:
        self._settings, self._database, self._wake = settings, database, wake
        self._retry_at: dict[str, datetime] = {}

    def step(self) -> None:
        pending = select(ScanIdentity).where(ScanIdentity.status == "pending")
        with self._database.read() as session:
            rows = session.scalars(pending.order_by(ScanIdentity.updated_at)).all()
        self._retry_at = {row.scan_id: self._retry_at.get(row.scan_id, now()) for row in rows}
        outage: PeerError | None = None
        for row in rows:
            if self._retry_at[row.scan_id] > now():
                continue
            header = Header.of(row)
            try:
                if outage:
                    raise outage
                self._decide(row.scan_id, candidates(self._settings, header))
            except PeerError as error:
                outage = error if isinstance(error, UnreachableError | RejectedError) else None
                if header.identity.patient_id:
                    self._postpone(row, error)
                else:
                    self._decide(row.scan_id, [])  # No answer could settle it.

    def _decide(self, scan_id: str, orders: list[Order]) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            row = identity_row(scan)
            if row.status != "pending":
                return
            if orders:
                row.candidates = ORDERS.dump_python(orders, mode="json")
            identities = [order.identity for order in orders]
            decide(session, scan, identities if self._settings.worklist else None)
            if row.status == "held" and scan.state == State.DELIVERING:
                move(session, scan, State.HELD, row.reason)
        self._wake()

    def _postpone(self, seen: ScanIdentity, error: PeerError) -> None:
        self._retry_at[seen.scan_id] = next_try(seen.updated_at)
        reason = f"waiting for the worklist: {error}"
        if reason == seen.reason:
            return
        log.warning("scan %s is %s", seen.scan_id, reason)
        with self._database.write() as session:
            row = session.get_one(ScanIdentity, seen.scan_id)
            if row.status == "pending":
                row.reason = reason
                record(session, row.scan_id, "worklist failed", {"reason": str(error)})
