"""The watch folder: noticing files, and waiting until their copy has ended.

It is listed twice a second, because a network share sends no notice of another machine's writes.
"""

import fcntl
import time
from pathlib import Path

from adapters.mrd.io.files import looks_whole
from node.errors import NodeError
from node.intake.importer import Importer
from node.intake.listing import Stamp, list_files
from node.records.spool import Spool
from node.settings.intake import Limits, Watch
from node.stage import Stage

_PERIOD_S = 0.5
_RETRY_S = 5


class WatchFolder(Stage):
    def __init__(self, settings: Watch, limits: Limits, spool: Spool, data_dir: Path) -> None:
        super().__init__("watch folder", self._look, _PERIOD_S)
        self._settings, self._limits, self._data_dir = settings, limits, data_dir.resolve()
        if settings.path.resolve() == self._data_dir:
            raise NodeError("watch.path must not be data_dir itself")
        self._importer = Importer(settings, limits, spool, data_dir, self.stopping)
        self._unchanged_since: dict[Stamp, float] = {}
        self._done: set[Stamp] = set()
        self._failed: dict[Stamp, tuple[float, OSError]] = {}

    def _look(self) -> None:
        """One file's trouble is reported, and delays no other file."""
        now = time.monotonic()
        present, unlisted = list_files(self._settings, self._data_dir)
        self._done &= present
        self._unchanged_since = {s: self._unchanged_since.get(s, now) for s in present - self._done}
        self._failed = {s: failure for s, failure in self._failed.items() if s in present}
        for stamp in sorted(self._unchanged_since):
            if self.stopping.is_set():
                return
            if stamp in self._failed and now < self._failed[stamp][0]:
                continue
            self._failed.pop(stamp, None)
            try:
                if self._importer.has_taken(stamp):
                    self._done.add(stamp)
                elif self._is_ready(stamp, now - self._unchanged_since[stamp]):
                    self._importer.take(stamp)
            except InterruptedError:
                return
            except OSError as error:
                if Path(stamp.path).exists():
                    self._failed[stamp] = (now + _RETRY_S, error)
        for failure in (*unlisted, *(error for _, error in self._failed.values())):
            raise failure.with_traceback(None)

    def _is_ready(self, stamp: Stamp, unchanged_s: float) -> bool:
        """A file that stays unfinished is taken in the end, so that it shows in the audit."""
        if unchanged_s < self._settings.settle_s:
            return False
        path = Path(stamp.path)
        if unchanged_s >= self._settings.patience_s:
            return True
        return not _is_being_written(path) and looks_whole(path, self._limits)


def _is_being_written(path: Path) -> bool:
    """The HDF5 library locks a file for as long as it writes to it."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
