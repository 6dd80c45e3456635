"""Turns released, identified scans into queued DICOM files."""

from collections.abc import Callable

from safetensors import SafetensorError
from sqlalchemy import select

from adapters.scan import RefusedError
from node.delivery import outbox
from node.errors import DatabaseError
from node.identity.settling import identity_row
from node.records.database import Database
from node.records.deliveries import refresh
from node.records.events import move
from node.records.states import State
from node.records.tables import Delivery, Scan, ScanIdentity, Series
from node.settings.file import Settings
from node.stage import describe_for_log

_QUEUED = Series.deliveries.any(Delivery.state == "pending") & (Series.run == Scan.run)
_READY = (
    select(Scan.id)
    .join(ScanIdentity)
    .where(Scan.state == State.DELIVERING, ScanIdentity.status == "settled")
    .where(~Scan.series.any(_QUEUED))
    .order_by(Scan.received_at)
)


class Issuer:
    def __init__(self, settings: Settings, database: Database, wake: Callable[[], None]) -> None:
        self._settings, self._database, self._wake = settings, database, wake

    def step(self) -> None:
        """Issue each ready scan. One that meets a disk fault stays ready, and stops no other."""
        with self._database.read() as session:
            ready = session.scalars(_READY).all()
        fault = None
        for scan_id in ready:
            try:
                self._issue(scan_id)
            except (OSError, DatabaseError) as error:
                fault = error
            except Exception as error:
                self._hold(scan_id, error)
        if fault:
            raise fault

    def _issue(self, scan_id: str) -> None:
        with self._database.read() as session:
            scan = session.get_one(Scan, scan_id)
            plan = outbox.plan(session, scan, outbox.route(self._settings, scan))
        if not plan.destinations:
            raise RefusedError("no destination is configured")
        issued = outbox.write_files(self._settings.data_dir, plan)
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            planned = State.DELIVERING, plan.run, plan.revision
            if (scan.state, scan.run, identity_row(scan).revision) == planned:
                outbox.enter(session, scan, plan, issued)
                refresh(session, scan)
        self._wake()

    def _hold(self, scan_id: str, error: Exception) -> None:
        cause = str(error) if isinstance(error, RefusedError) else describe_for_log(error)
        if isinstance(error, SafetensorError):
            cause = "its images are damaged"
        reason = f"no DICOM files could be made, as {cause}; `scan retry` or `scan reprocess` it"
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            if scan.state == State.DELIVERING:
                move(session, scan, State.HELD, reason)
