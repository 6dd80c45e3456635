"""The stage that feeds queued scans to the worker, one at a time."""

import logging
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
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
from node.worker.faults import storage_fault
from node.worker.handle import Worker
from node.worker.messages import (
    Described,
    Died,
    Done,
    Ended,
    Glance,
    Heartbeat,
    Job,
    Outcome,
    Postponed,
    Priority,
)
from node.worker.schedule import QueueOrder
from recon_core.types import Method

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
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        worker: Worker,
        wake_courier: Callable[[], None],
    ) -> None:
        super().__init__("reconstruction", self._next)
        self._settings = settings
        self._database = database
        self._worker = worker
        self._wake_courier = wake_courier
        self._attempt: _Attempt | None = None
        self._schedule = QueueOrder()

    @property
    def postponed(self) -> str | None:
        """Why a scan, or every scan, cannot be reconstructed just now."""
        return self._schedule.problem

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
            self._schedule.postpone(attempt.outcome, attempt.job.scan_id)
        else:
            self._schedule.finish(attempt.job.scan_id)
        return True

    def _reconstruct(self) -> _Attempt | None:
        if self._schedule.is_paused or not self._warm_up() or not (scan := self._claim()):
            return None
        attempt = _Attempt(
            Job(
                scan.id,
                self._raw(scan.id),
                scan.raw_sha256,
                self._settings.scratch_dir / uuid.uuid4().hex,
                cast(Method | None, scan.requested_method),
                may_skip=not scan.is_reprocessed,
            )
        )
        attempt.outcome = self._worker.run(
            attempt.job, lambda: self._is_wanted(attempt), lambda d: self._describe(attempt, d)
        )
        # A signal to the whole service may reach the worker first. That is not the scan's fault.
        if isinstance(attempt.outcome, Died) and self.stopping.wait(0.5):
            attempt.outcome = None
        return attempt

    def _warm_up(self) -> bool:
        answer = self._worker.warm_up(self._is_running)
        if isinstance(answer, Postponed):
            self._schedule.postpone(answer)
        return isinstance(answer, Heartbeat)

    def _claim(self) -> Scan | None:
        while True:
            with self._database.read() as session:
                waiting = queue.waiting(session)
            if len(waiting) > 1 and any(rule.urgent for rule in self._settings.rules):
                for scan_id in self._schedule.without_priority(waiting):
                    self._schedule.priorities[scan_id] = self._priority(scan_id)
                    if not self._warm_up():  # A faulty file may have killed the worker.
                        return None
            if not (chosen := self._schedule.choose(waiting)):
                return None
            with self._database.write() as session:
                if scan := queue.claim(session, chosen):
                    return scan

    def _priority(self, scan_id: str) -> Priority:
        """The worker reads the header, as the node's own process opens no HDF5 file."""
        answer = self._worker.run(Glance(self._raw(scan_id)), self._is_running, lambda _: None)
        return answer if isinstance(answer, Priority) else Priority()

    def _raw(self, scan_id: str) -> Path:
        return Spool(self._settings.data_dir)[scan_id].raw

    def _is_running(self) -> bool:
        return not self.stopping.is_set()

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
        except DatabaseError:
            raise
        except OSError as error:  # Perhaps only this scan's folder is at fault.
            self._record(_Attempt(attempt.job, outcome=storage_fault(error)))
            attempt.outcome = storage_fault(error)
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
