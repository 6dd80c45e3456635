"""Turns released, identified scans into queued DICOM files."""

from collections.abc import Callable

from sqlalchemy import Text, cast, select

from adapters.scan import RefusedError
from node import gate
from node.delivery import outbox
from node.errors import DamagedError, DatabaseError
from node.records.database import Database
from node.records.states import State
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings
from node.stage import describe_for_log

_READY = (
    select(Scan.id)
    .join(ScanIdentity)
    .where(Scan.state == State.DELIVERING, ScanIdentity.status == "settled")
    .where(cast(Scan.to_issue, Text) != "[]")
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
            except DamagedError as error:
                self._hold(scan_id, f"its images are damaged: {error}; restore the file")
            except Exception as error:
                cause = str(error) if isinstance(error, RefusedError) else describe_for_log(error)
                self._hold(scan_id, f"no DICOM files could be made, as {cause}")
        if fault:
            raise fault

    def _issue(self, scan_id: str) -> None:
        with self._database.read() as session:
            scan = session.get_one(Scan, scan_id)
            seen = scan.version
            is_held = any(hold.destination is None for hold in gate.holds(self._settings, scan))
            plan = None if is_held else outbox.plan(session, self._settings, scan)
        issued = outbox.write_files(self._settings.data_dir, plan) if plan else []
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            if plan and scan.state == State.DELIVERING and scan.version == seen:
                outbox.enter(session, scan, plan, issued)
            gate.refresh(session, self._settings, scan)
        self._wake()

    def _hold(self, scan_id: str, detail: str) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, scan_id)
            if scan.state == State.DELIVERING:
                scan.faults = [*scan.faults, outbox.fault(gate.Code.DAMAGED, detail)]
                gate.refresh(session, self._settings, scan)
