"""The threads that take a scan from its header and its images to every destination."""

import logging
from functools import partial
from threading import Event

from sqlalchemy import select

from adapters.pacs.commitment import Report, ReportListener
from node import gate
from node.delivery.committer import Committer
from node.delivery.issuer import Issuer
from node.delivery.rejections import Rejecter
from node.delivery.sender import Sender
from node.errors import DatabaseError
from node.identity.assignments import assigned_in_lost_time
from node.identity.deciding import recall
from node.identity.resolver import Resolver
from node.peers import report_listener
from node.records.database import Database
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings
from node.stage import Stage, describe_for_log

log = logging.getLogger(__name__)


class Courier:
    """Identifies, issues, sends and commits. All that it knows is in the rows, so it resumes.

    Each destination has its own threads, so a dead one delays no other.

    Attributes:
        stages: The threads.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._stopping = Event()
        self._listener: ReportListener | None = None
        self._committers: list[Committer] = []
        self._has_reviewed = False
        self._issuer = Issuer(settings, database, self.wake)
        self.stages = [
            Stage("identity", Resolver(settings, database, gate.refresh, self.wake).step),
            Stage("outbox", self._issue),
        ]
        for entry in settings.destinations:
            parts = settings, database, entry, self._stopping, self.wake
            send = partial(self._send, Rejecter(settings, database, entry), Sender(*parts))
            self.stages.append(Stage(f"delivery to {entry.name}", send))
            if entry.commitment:
                self._committers.append(committer := Committer(*parts))
                self.stages.append(Stage(f"commitment by {entry.name}", committer.step))

    def start(self) -> None:
        if self._committers:
            self._listener = report_listener(self._settings, self._take)
        for stage in self.stages:
            stage.start()

    def wake(self) -> None:
        for stage in self.stages:
            stage.wake()

    def stop(self) -> None:
        """Let images in flight finish. A thread that waits for a silent peer is left behind."""
        self._stopping.set()
        for timeout in (0, 2):
            for stage in self.stages:
                stage.stop(timeout)
        if self._listener:
            self._listener.close()

    def _take(self, report: Report) -> None:
        for committer in self._committers:
            committer.take(report)

    def _send(self, rejecter: Rejecter, sender: Sender) -> bool:
        rejecter.step()
        return self._has_reviewed and sender.step()

    def _issue(self) -> None:
        if not self._has_reviewed:
            self._review()
            self._has_reviewed = True
            self.wake()
        self._issuer.step()

    def _review(self) -> None:
        """The settings may have changed since the last start, or the records been restored."""
        waiting = select(Scan.id).where(Scan.state.in_([State.DELIVERING, State.HELD]))
        with self._database.write() as session:  # Only a writer notices a restore.
            scan_ids = session.scalars(waiting).all()
        with self._database.read() as session:
            assigned = assigned_in_lost_time(session, self._settings.data_dir)
        for scan_id in assigned:
            self._recall(scan_id)
        for scan_id in scan_ids:
            try:
                with self._database.write() as session:
                    scan = session.get_one(Scan, scan_id)
                    scan.is_verified = False
                    if gate.holds(self._settings, scan):
                        gate.refresh(session, self._settings, scan)
            except DatabaseError:
                raise
            except Exception as error:  # One scan's records must not keep all others from leaving.
                log.error("scan %s cannot be reviewed: %s", scan_id, describe_for_log(error))

    def _recall(self, scan_id: str) -> None:
        with self._database.write() as session:
            scan = session.get(Scan, scan_id)
            is_changed = scan and scan.identity and recall(session, self._settings, scan)
            if scan and is_changed and gate.can_release(scan):
                gate.release(session, self._settings, scan)
