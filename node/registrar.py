"""The stage that turns the spool's folders into rows, so that intake never waits for a database."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.scan import Identity, Protocol, RefusedError, Scanner
from node.errors import DatabaseError
from node.identity.exam import register
from node.pipeline import describe_header
from node.records.columns import now
from node.records.database import Database
from node.records.events import move, record
from node.records.images import images_folder
from node.records.restore import last_restore
from node.records.retention import note_removal
from node.records.spool import Arrival, Ending, Entry, Origin, Spool
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings
from node.settings.scanners import scanner_name
from node.stage import Backoff, Stage, describe_for_log
from recon_core.files import file_sha256

log = logging.getLogger(__name__)


class Registrar(Stage):
    """Make it before anything writes to the spool: it takes all that is there for left-overs.

    Args:
        wake_next: Each is called when a scan has become known or queued.

    Attributes:
        unreadable: The ids of folders that could not be read. They are tried again and again.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        spool: Spool,
        wake_next: Sequence[Callable[[], None]],
    ) -> None:
        super().__init__("registration", self._next)
        self._settings = settings
        self._database = database
        self._spool = spool
        self._wake_next = wake_next
        self._left_over = set(spool.ids())
        self._changed: list[str] = []
        self.unreadable: list[str] = []
        self._backoff = Backoff()
        spool.on_change = self._notice

    def _notice(self, scan_id: str) -> None:
        self._changed.append(scan_id)
        self.wake()

    def _next(self) -> bool:
        if self._left_over:
            with self._database.read() as session:
                known = session.scalars(select(Scan.id).where(Scan.state != State.RECEIVING))
                self._changed[:0] = sorted(self._left_over.difference(known))
            self._left_over.clear()
        if not self._changed and self.unreadable and self._backoff.is_over:
            self._changed += self.unreadable
            self._backoff.begin()
        if not self._changed:
            return False
        entry = self._spool[self._changed[0]]
        try:
            self._register(entry)
        except DatabaseError:
            raise
        except Exception as error:  # One damaged folder must not keep the others out.
            if entry.id not in self.unreadable:
                self.unreadable.append(entry.id)
                log.error("spool/%s cannot be read: %s", entry.id, describe_for_log(error))
        else:
            self.unreadable = [other for other in self.unreadable if other != entry.id]
        del self._changed[0]
        for wake in self._wake_next:
            wake()
        return True

    def _register(self, entry: Entry) -> None:
        arrival = entry.arrival()
        if not (arrival or entry.has_data()):  # The node died before it took the first byte.
            return
        ending = None if entry.id in self._spool.uploading else entry.ending() or _cut_off(entry)
        with self._database.write() as session:
            scan = session.get(Scan, entry.id) or self._add(session, entry, arrival)
            if ending and scan.state == State.RECEIVING:
                _end(session, scan, ending, entry)
        if (
            scan.scanner_details is None
            and scan.state != State.FAILED
            and (header := entry.header())
        ):
            with suppress(RefusedError):  # The worker gives the reason.
                described = describe_header(header)
                with self._database.write() as session:
                    describe(session, self._settings, session.get_one(Scan, entry.id), described)

    def _add(self, session: Session, entry: Entry, arrival: Arrival | None) -> Scan:
        """Without its `arrival.json`, a scan is still taken, and then held."""
        is_rebuilt = images_folder(self._settings.data_dir, entry.id, 1).exists()
        is_unconfirmed = is_rebuilt or not arrival or self._is_from_before_restore(session, arrival)
        if arrival is None:
            began = datetime.strptime(entry.id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
            arrival = Arrival(Origin("listener", "unknown"), began)
        scan = Scan(
            id=entry.id,
            state=State.RECEIVING,
            received_at=arrival.at,
            source_kind=arrival.source.kind,
            source=arrival.source.name,
            is_rebuilt=is_rebuilt,
            is_unconfirmed=is_unconfirmed,
        )
        session.add(scan)
        record(session, scan.id, "arrived", asdict(arrival.source) | {"at": arrival.at})
        return scan

    def _is_from_before_restore(self, session: Session, arrival: Arrival) -> bool:
        """A restored node also takes the watch folder's later files for a second time."""
        if not (restored_at := last_restore(session)):
            return False
        at = arrival.at
        if (watch := self._settings.watch) and arrival.source.kind == "watch":
            with suppress(OSError):
                copied = (watch.path / arrival.source.name).stat().st_ctime
                at = datetime.fromtimestamp(copied, UTC)
        return at < restored_at


def describe(
    session: Session, settings: Settings, scan: Scan, header: tuple[Identity, Scanner, Protocol]
) -> None:
    """Files a scan under its scanner, its protocol and, until that is settled, its own identity."""
    identity, scanner, protocol = header
    scan.scanner = scanner_name(settings.scanners, scanner)
    if scan.scanner_details is not None:
        return
    scan.scanner_details, scan.protocol = asdict(scanner), protocol.name
    scan.patient_id, scan.patient_name = identity.patient_id, identity.patient_name
    scan.accession, scan.study_uid = identity.accession, identity.study_uid
    register(session, scan, identity, scanner, protocol)


def _end(session: Session, scan: Scan, ending: Ending, entry: Entry) -> None:
    scan.raw_sha256, scan.raw_bytes = ending.sha256, ending.size
    facts = {"sha256": ending.sha256, "bytes": ending.size, "at": ending.at}
    record(session, scan.id, "spooled", facts)
    if entry.raw.exists():
        move(session, scan, ending.state, ending.reason)
    else:
        note_removal(session, scan, "it was gone when the row was rebuilt")
        move(session, scan, State.REJECTED, "the raw data is no longer in the spool")


def _cut_off(entry: Entry) -> Ending:
    reason = "the node stopped or its disk filled before the scan was whole; send it again"
    return Ending(State.INCOMPLETE, reason, file_sha256(entry.raw), entry.raw.stat().st_size, now())
