"""Asks the worklist about scans as they arrive, while their orders are still on it."""

import logging
from collections.abc import Callable
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.worklist import Order
from node.identity.deciding import decide, exams_assignment
from node.identity.exam import Header, relatives
from node.identity.orders import ORDERS, ask, queries_for
from node.identity.settling import identity_row
from node.records.columns import now
from node.records.database import Database
from node.records.deliveries import next_try
from node.records.events import record
from node.records.states import IdentityState
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings

log = logging.getLogger(__name__)


class Resolver:
    """Settles or holds each pending identity. A failed query leaves it pending, to be retried.

    Args:
        refresh: The gate's, which is called in the transaction of each decision.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        refresh: Callable[[Session, Settings, Scan], None],
        wake: Callable[[], None],
    ) -> None:
        self._settings, self._database = settings, database
        self._refresh, self._wake = refresh, wake
        self._retry_at: dict[str, datetime] = {}

    def step(self) -> None:
        pending = select(ScanIdentity).where(ScanIdentity.status == IdentityState.PENDING)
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
                self._decide(row.scan_id, ask(self._settings, **queries_for(header)[0]))
            except PeerError as error:
                outage = error if isinstance(error, UnreachableError | RejectedError) else None
                if header.patient_id and not self._is_assigned(row):
                    self._postpone(row, error)
                else:
                    self._decide(row.scan_id, [])  # No answer could change the outcome.

    def _is_assigned(self, row: ScanIdentity) -> bool:
        with self._database.read() as session:
            return exams_assignment(relatives(session, row)) is not None

    def _decide(self, scan_id: str, orders: list[Order]) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            row = identity_row(scan)
            if row.status != IdentityState.PENDING:
                return
            if orders:
                row.candidates = ORDERS.dump_python(orders, mode="json")
            decide(session, self._settings, scan, orders if self._settings.worklist else None)
            self._refresh(session, self._settings, scan)
        self._wake()

    def _postpone(self, seen: ScanIdentity, error: PeerError) -> None:
        self._retry_at[seen.scan_id] = next_try(seen.updated_at)
        reason = f"waiting for the worklist: {error}"
        if reason == seen.reason:
            return
        log.warning("scan %s is %s", seen.scan_id, reason)
        with self._database.write() as session:
            row = session.get_one(ScanIdentity, seen.scan_id)
            if row.status == IdentityState.PENDING:
                row.reason = reason
                record(session, row.scan_id, "worklist failed", {"reason": str(error)})
