"""The watch folder: taking each file once its copy has ended, and deleting it if so set."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from adapters.mrd.io.files import kind_of, looks_whole
from adapters.mrd.limits import Limits
from node.errors import NodeError
from node.intake.converter import converter_for
from node.intake.importer import Importer
from node.intake.listing import Listing, Stamp, has_holes, has_writer, is_locked
from node.records.spool import Spool
from node.settings.intake import Watch
from node.stage import Backoff, Stage

_PERIOD_S = 0.5


class WatchFolder(Stage):
    """One file's trouble is reported, and delays no other file.

    Args:
        proved_whole: Which of these hashes belong to raw data that has been reconstructed.
    """

    def __init__(
        self,
        settings: Watch,
        limits: Limits,
        spool: Spool,
        data_dir: Path,
        proved_whole: Callable[[Collection[str]], Collection[str]],
    ) -> None:
        super().__init__("watch folder", self._look, _PERIOD_S)
        if settings.path.resolve() == data_dir.resolve():
            raise NodeError("watch.path must not be data_dir itself")
        self._settings, self._limits, self._proved_whole = settings, limits, proved_whole
        self._listing = Listing(settings, data_dir)
        self._importer = Importer(settings, limits, spool, data_dir, self.stopping)
        # One thread, so that a noise measurement's file stays ahead of its scan's.
        self._converter = ThreadPoolExecutor(1, "converter")
        self._unchanged_since: dict[Stamp, float] = {}
        self._looked_at = 0.0
        self._converting: dict[Stamp, Future[None]] = {}
        self._taken: set[Stamp] = set()
        self._to_delete: dict[Stamp, str] = {}
        self._failed: dict[Stamp, tuple[Backoff, Exception]] = {}

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._converter.shutdown(cancel_futures=True)

    def _look(self) -> None:
        self._notice()
        for stamp in sorted(self._unchanged_since):
            if self.stopping.is_set():
                return
            if self._is_due(stamp):
                with self._noting_failure(stamp):
                    self._advance(stamp)
        if self._to_delete:
            self._delete()
        for failure in (*self._listing.errors, *(error for _, error in self._failed.values())):
            raise failure.with_traceback(None)

    def _notice(self) -> None:
        """Learn of new and changed files, and forget those that are gone."""
        if self._listing.is_stale():
            self._listing.read()
            present = self._listing.files
            self._taken &= present
            self._to_delete = {s: sha256 for s, sha256 in self._to_delete.items() if s in present}
        else:
            present = set(filter(None, map(Stamp.now, self._unchanged_since)))
        self._looked_at = now = time.monotonic()
        new = {stamp: self._unchanged_since.get(stamp, now) for stamp in present - self._taken}
        self._unchanged_since = new
        self._converting = {s: job for s, job in self._converting.items() if s in new}
        self._failed = {
            s: why for s, why in self._failed.items() if s in new or s in self._to_delete
        }

    def _advance(self, stamp: Stamp) -> None:
        if job := self._converting.get(stamp):
            if job.done():
                self._converting.pop(stamp).result()
        elif self._importer.has_taken(stamp):
            if sha256 := self._importer.hash_to_delete(stamp):
                self._to_delete[stamp] = sha256
            self._taken.add(stamp)
            self._failed.pop(stamp, None)
        elif self._is_ready(stamp):
            if converter_for(self._settings, Path(stamp.path)):
                self._converting[stamp] = self._converter.submit(self._importer.take, stamp)
            else:
                self._importer.take(stamp)

    def _is_ready(self, stamp: Stamp) -> bool:
        """A file that stays unfinished is taken in the end, so that it shows in the audit."""
        unchanged_s, path = self._looked_at - self._unchanged_since[stamp], Path(stamp.path)
        if unchanged_s < self._settings.settle_s:
            return False
        if unchanged_s >= self._settings.patience_s:
            return True
        hides_its_end = not kind_of(path) or has_holes(path)
        if is_locked(path) or (hides_its_end and has_writer(path)):
            return False
        return looks_whole(path, self._limits)

    def _delete(self) -> None:
        whole = self._proved_whole(set(self._to_delete.values()))
        for stamp, sha256 in list(self._to_delete.items()):
            if sha256 in whole and self._is_due(stamp):
                with self._noting_failure(stamp):
                    path = Path(stamp.path)
                    if not (is_locked(path) or has_writer(path)) and stamp.is_current():
                        path.unlink()
                        del self._to_delete[stamp]

    def _is_due(self, stamp: Stamp) -> bool:
        return stamp not in self._failed or self._failed[stamp][0].is_over

    @contextmanager
    def _noting_failure(self, stamp: Stamp) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if Path(stamp.path).exists() and not self.stopping.is_set():
                backoff = self._failed[stamp][0] if stamp in self._failed else Backoff()
                backoff.begin()
                self._failed[stamp] = backoff, error
