"""The running node: its stages, how they wake each other, and the order of start and stop."""

import logging
import shutil
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from node.console.handle import ConsoleProcess
from node.delivery.courier import Courier
from node.errors import DamagedError, DatabaseError, NodeError
from node.intake.listener import MrdListener
from node.intake.watch import WatchFolder
from node.monitoring.alerts import alert_stages
from node.monitoring.server import MonitoringServer
from node.records.database import Database
from node.records.events import record
from node.records.images import images_folder, read_checked
from node.records.lock import NodeLock
from node.records.retention import remove_old_raw
from node.records.spool import Spool
from node.records.states import IN_PROGRESS
from node.records.tables import Scan
from node.registrar import Registrar
from node.settings.file import Settings
from node.stage import Stage
from node.worker.dispatcher import Dispatcher
from node.worker.handle import Worker
from node.worker.queue import SOFTWARE, reconstructed

log = logging.getLogger(__name__)


class _Part(Protocol):
    def start(self) -> object: ...
    def stop(self) -> object: ...


class Service:
    """Runs for the length of a `with` block.

    intake → spool → registrar → dispatcher → worker → courier. Each stage wakes the next, and finds
    its work on the disk or in the database, so any of them can be killed and run again.
    """

    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        self.settings = settings
        self.database = Database(settings, create=True)
        self.spool = Spool(settings.data_dir, settings.storage.min_free_bytes)
        self._worker = worker or Worker(settings)

    def __enter__(self) -> Self:
        with ExitStack() as self._started:
            self._start()
            self._started = self._started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def wait_for_images(self, scan_id: str, timeout: float) -> Path | str:
        """The folder of a scan's patient-free images, or why it has none."""
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0 and not self._dispatcher.stopping.is_set():
            self.database.moved.clear()
            with suppress(DatabaseError), self.database.read() as session:
                scan = session.get(Scan, scan_id)
                if scan and scan.duplicate_of:
                    scan = session.get(Scan, scan.duplicate_of)
                if scan and scan.state not in IN_PROGRESS:
                    return self._images_of(scan)
            self.database.moved.wait(min(left, 0.25))
        return "the reconstruction has not finished; its images will go to the PACS"

    def _images_of(self, scan: Scan) -> Path | str:
        if not (scan.last_run and scan.has_images):
            return scan.error or scan.state
        try:
            for row in scan.last_run.reconstructions:
                read_checked(self.settings.data_dir / row.file, row.file_sha256)
        except DamagedError:
            return "its images are damaged"
        return images_folder(self.settings.data_dir, scan.id, scan.run)

    def _start(self) -> None:
        settings, database = self.settings, self.database
        if (model := settings.reconstruction.model) and not model.is_file():
            raise NodeError(f"reconstruction.model: {model} is not a file")
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = NodeLock(settings.data_dir)
        self._started.callback(lock.release)
        self._started.callback(database.close)
        shutil.rmtree(settings.scratch_dir, ignore_errors=True)
        for folder in (settings.scratch_dir, self.spool.folder):
            folder.mkdir(mode=0o700, exist_ok=True)

        courier = Courier(settings, database)
        self._dispatcher = Dispatcher(settings, database, self._worker, courier.wake)
        wake_next = self._dispatcher.wake, courier.wake
        self._registrar = Registrar(settings, database, self.spool, wake_next)
        retention = Stage("retention", lambda: remove_old_raw(settings, database), period=60)
        self.listener = MrdListener(
            settings.listener, settings.limits, self.spool, self.wait_for_images
        )
        own = [self._dispatcher, self._registrar, retention, self.listener]
        if settings.watch:
            watch, proved = settings.watch, partial(reconstructed, database)
            own.append(WatchFolder(watch, settings.limits, self.spool, settings.data_dir, proved))
        self._stages = [*own, *courier.stages]
        parts: list[_Part] = [courier, *own]
        if settings.monitoring:
            parts.append(MonitoringServer(settings.monitoring, settings, database))
        self.console = ConsoleProcess(settings.console, settings) if settings.console else None
        parts += filter(None, [self.console, *alert_stages(settings, database)])
        parts.append(Stage("health", lambda: lock.note(self._problems())))

        self._record("node_started", {"software": SOFTWARE, "settings": settings.for_audit()})
        self._started.callback(self._record, "node_stopped", {})
        for part in parts:
            part.start()
            self._started.callback(part.stop)
        log.info("listening for MRD on %s:%d", settings.listener.host, self.listener.port)

    def _record(self, kind: str, data: dict[str, object]) -> None:
        try:
            with self.database.write() as session:
                record(session, None, kind, data)
        except (DatabaseError, OSError) as error:  # Intake goes on without a database.
            log.error("%s", error)

    def _problems(self) -> list[str]:
        troubles = [(stage.name, stage.trouble) for stage in self._stages]
        troubles.append((self._dispatcher.name, self._dispatcher.postponed))
        troubles.append((self.listener.name, self.listener.refusals))
        troubles.append(("console", self.console.problem if self.console else None))
        troubles += [(f"spool/{name}", "it cannot be read") for name in self._registrar.unreadable]
        return [f"{name}: {trouble}" for name, trouble in troubles if trouble]
