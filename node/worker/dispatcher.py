"""The stage that feeds queued scans to the worker, one at a time and oldest first."""

import logging
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from sqlalchemy import select

from node.errors import DatabaseError
from node.records.columns import now
from node.records.database import Database
from node.records.events import move
from node.records.spool import Spool
from node.records.states import State
from node.records.tables import Scan
from node.registrar import describe
from node.settings.file import Settings
from node.stage import Stage, describe_for_log
from node.worker import queue
from node.worker.handle import Worker
from node.worker.messages import Described, Died, Done, Ended, Job, Outcome, Postponed
from recon_core.types import Method

_LONGEST_PAUSE = 60

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    job: Job
    started: datetime = field(default_factory=now)
    looked: float = field(default_factory=time.monotonic)
    described: Described | None = None
    outcome: Outcome | None = None


class Dispatcher(Stage):
    """Args:
        wake_courier: Called when a scan has an identity to look up, or images to send.

    Attributes:
        postponed: Why no scan can be reconstructed just now, if so.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        worker: Worker,
        wake_courier: Callable[[], None],
    ) -> None:
        super().__init__("reconstruction", self._next)
        self.postponed: str | None = None
        self._settings = settings
        self._database = database
        self._worker = worker
        self._wake_courier = wake_courier
        self._attempt: _Attempt | None = None
        self._pause = 1.0
        self._too_large: set[str] = set()

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._worker.kill()

    def _next(self) -> bool:
        # An outcome that the database could not take is kept until it can.
        if not (attempt := self._attempt or self._reconstruct()):
            return False
        self._attempt = attempt
        self._settle(attempt)
        self._attempt = None
        shutil.rmtree(attempt.job.folder, ignore_errors=True)
        self._wake_courier()
        if isinstance(attempt.outcome, Postponed):
            if attempt.outcome.others_may_pass:
                self._too_large.add(attempt.job.scan_id)
            self._postpone(attempt.outcome)
        else:
            self._too_large.discard(attempt.job.scan_id)
            self.postponed, self._pause = None, 1.0
        return True

    def _reconstruct(self) -> _Attempt | None:
        answer = self._worker.warm_up(lambda: not self.stopping.is_set())
        if isinstance(answer, Postponed):
            self._postpone(answer)
            return None
        if answer is None or not (scan := self._claim()):
            self.postponed = None
            return None
        attempt = _Attempt(
            Job(
                scan.id,
                Spool(self._settings.data_dir)[scan.id].raw,
                self._settings.scratch_dir / uuid.uuid4().hex,
                cast(Method | None, scan.requested_method),
            )
        )
        attempt.outcome = self._worker.run(
            attempt.job, lambda: self._is_wanted(attempt), lambda d: self._describe(attempt, d)
        )
        # A signal to the whole service may reach the worker first. That is not the scan's fault.
        if isinstance(attempt.outcome, Died) and self.stopping.wait(0.5):
            attempt.outcome = None
        return attempt

    def _claim(self) -> Scan | None:
        with self._database.read() as session:
            if session.scalar(queue.WAITING) is None:
                return None
        with self._database.write() as session:
            return queue.claim(session, self._too_large)

    def _is_wanted(self, attempt: _Attempt) -> bool:
        """False once the node is stopping or an operator has cancelled the scan."""
        if self.stopping.is_set():
            return False
        if time.monotonic() - attempt.looked < 1:
            return True
        state: State | None = State.RECONSTRUCTING
        with suppress(DatabaseError), self._database.read() as session:
            state = session.scalar(select(Scan.state).where(Scan.id == attempt.job.scan_id))
        attempt.looked = time.monotonic()
        return state == State.RECONSTRUCTING

    def _describe(self, attempt: _Attempt, described: Described) -> None:
        """Lets the worklist query start early. `_record` does it again, should this fail."""
        attempt.described = described
        with suppress(Exception), self._database.write() as session:
            describe(session, self._settings, session.get_one(Scan, attempt.job.scan_id), described)
        self._wake_courier()

    def _settle(self, attempt: _Attempt) -> None:
        try:
            self._record(attempt)
        except (DatabaseError, OSError):
            raise
        except Exception as error:  # Whatever is wrong with this scan must not stop the queue.
            reason = f"its result could not be recorded: {describe_for_log(error)}"
            log.error("scan %s: %s", attempt.job.scan_id, reason)
            self._record(_Attempt(attempt.job, outcome=Ended(State.FAILED, reason)))

    def _record(self, attempt: _Attempt) -> None:
        with self._database.write() as session:
            scan = session.get_one(Scan, attempt.job.scan_id)
            if scan.state != State.RECONSTRUCTING:
                return
            if attempt.described:
                describe(session, self._settings, scan, attempt.described)
            match attempt.outcome:
                case Done() as done:
                    folder, started = attempt.job.folder, attempt.started
                    queue.finish(session, self._settings, scan, done, folder, started)
                case Ended(state, reason):
                    move(session, scan, state, reason)
                case Died() as death:
                    queue.count_death(session, scan, death)
                case Postponed(reason):
                    move(session, scan, State.QUEUED, reason)
                case None:
                    move(session, scan, State.QUEUED, "the node was stopped")

    def _postpone(self, why: Postponed) -> None:
        if why.reason != self.postponed:
            log.error("scans stay queued: %s", why.reason)
        self.postponed = why.reason
        self.stopping.wait(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
