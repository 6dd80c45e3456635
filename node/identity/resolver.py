"""Asks the worklist about scans as they arrive, while their orders are still on it."""

import logging
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.worklist import Order
from node.errors import DatabaseError
from node.identity.deciding import decide, exams_assignment
from node.identity.exam import RecordedHeader, relatives
from node.identity.orders import ask, queries_for, remember
from node.identity.settling import hold, identity_row
from node.records.database import Database
from node.records.events import record
from node.records.states import IdentityState
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings
from node.stage import Backoff, describe_for_log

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
        self._backoffs: dict[str, Backoff] = {}
        self._outage: PeerError | None = None

    def step(self) -> None:
        pending = select(ScanIdentity).where(ScanIdentity.status == IdentityState.PENDING)
        with self._database.read() as session:
            rows = session.scalars(pending.order_by(ScanIdentity.updated_at)).all()
        self._backoffs = {row.scan_id: self._backoffs.get(row.scan_id, Backoff()) for row in rows}
        self._outage = None
        for row in rows:
            if not self._backoffs[row.scan_id].is_over:
                continue
            try:
                self._identify(row)
            except (DatabaseError, OSError):
                raise
            except Exception as error:  # One scan must not keep the others waiting.
                self._hold(
                    row.scan_id, f"its patient could not be found: {describe_for_log(error)}"
                )

    def _identify(self, row: ScanIdentity) -> None:
        header = RecordedHeader.of(row)
        try:
            if self._outage:
                raise self._outage
            orders = ask(self._settings, **queries_for(header)[0])
        except PeerError as error:
            if isinstance(error, UnreachableError | RejectedError):
                self._outage = error
            if header.patient_id and not self._is_assigned(row):
                self._postpone(row, error)
                return
            orders = []  # No answer could change the outcome.
        self._decide(row.scan_id, orders)

    def _is_assigned(self, row: ScanIdentity) -> bool:
        with self._database.read() as session:
            return exams_assignment(relatives(session, row)) is not None

    def _decide(self, scan_id: str, orders: list[Order]) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            row = identity_row(scan)
            if row.status != IdentityState.PENDING:
                return
            remember(row, orders)
            decide(session, self._settings, scan, orders if self._settings.worklist else None)
            self._refresh(session, self._settings, scan)
        self._wake()

    def _hold(self, scan_id: str, reason: str) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            if identity_row(scan).status == IdentityState.PENDING:
                hold(session, scan, reason)
                self._refresh(session, self._settings, scan)

    def _postpone(self, seen: ScanIdentity, error: PeerError) -> None:
        self._backoffs[seen.scan_id].begin()
        reason = f"waiting for the worklist: {error}"
        if reason == seen.reason:
            return
        log.warning("scan %s is %s", seen.scan_id, reason)
        with self._database.write() as session:
            row = session.get_one(ScanIdentity, seen.scan_id)
            if row.status == IdentityState.PENDING:
                row.reason = reason
                record(session, row.scan_id, "worklist failed", {"reason": str(error)})
