"""Which files lie in the watch folder, and whether their copy has ended."""

import fcntl
import fnmatch
import heapq
import os
import re
import signal
import stat
import time
from os.path import samestat
from pathlib import Path
from typing import NamedTuple

from node.settings.intake import Watch

# Copies under way, and what file managers leave behind.
_IGNORED = (".*", "~*", "*~", "*.tmp", "*.part", "*.partial", "*.filepart", "*.crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "lost+found", "[#$]recycle*", "system volume information")
_MAX_CPU_SHARE = 0.005
_FOLDERS_FOLLOWED = 100
# Some file systems keep a folder's time to 2 s, so a second change may not show in it.
_TIME_STEP_S = 2


class Stamp(NamedTuple):
    """A file as it was at one moment. Stamps sort oldest first, as noise comes before its scan."""

    modified_ns: int
    path: str
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "Stamp":
        return cls(status.st_mtime_ns, path, status.st_size, status.st_ctime_ns)

    def now(self) -> "Stamp | None":
        """The same path as it is now. None if it is no file any more."""
        try:
            status = os.lstat(self.path)
        except OSError:
            return None
        return Stamp.of(self.path, status) if stat.S_ISREG(status.st_mode) else None

    def is_current(self) -> bool:
        return self == self.now()


class Listing:
    """The watch folder as it was last read. Links are not followed: one could lead anywhere.

    A network share sends no notice of another machine's writes, so the folder must be read again
    and again. A large one is read as often as a small share of a core allows, and at once when
    one of the folders that changed last changes again.

    Attributes:
        errors: Of the subfolders that could not be listed.
    """

    def __init__(self, watch: Watch, data_dir: Path) -> None:
        self.files: set[Stamp] = set()
        self.errors: list[OSError] = []
        self._root, self._own = watch.path, data_dir
        patterns = map(fnmatch.translate, (*_IGNORED, *_LITTER, *watch.ignore))
        self._ignored = re.compile("|".join(patterns), re.IGNORECASE)
        self._followed: list[tuple[int, str]] = []
        self._due = 0.0

    def is_stale(self) -> bool:
        try:
            return time.monotonic() >= self._due or any(
                Path(folder).stat().st_mtime_ns != modified for modified, folder in self._followed
            )
        except OSError:
            return True

    def read(self) -> None:
        """Raises OSError if the watch folder itself cannot be listed."""
        started, self._due = time.thread_time(), 0.0
        root = self._root.stat().st_mtime_ns, str(self._root)
        self.files, self.errors = set(), []
        folders = self._visit(str(self._root), self._own.stat() if self._own.exists() else None)
        followed = [root, *heapq.nlargest(_FOLDERS_FOLLOWED, folders)]
        pause = (time.thread_time() - started) / _MAX_CPU_SHARE
        if followed != self._followed:
            pause = min(pause, _TIME_STEP_S)
        self._followed, self._due = followed, time.monotonic() + pause

    def _visit(self, folder: str, own: os.stat_result | None) -> list[tuple[int, str]]:
        """Adds the files below `folder`, and gives its subfolders with their times."""
        folders = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._ignored.match(entry.name):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode):
                        self.files.add(Stamp.of(entry.path, status))
                    elif stat.S_ISDIR(status.st_mode) and not (own and samestat(status, own)):
                        folders += [(status.st_mtime_ns, entry.path), *self._visit(entry.path, own)]
                except FileNotFoundError:
                    continue
                except OSError as error:
                    self.errors.append(error)
        return folders


def is_locked(path: Path) -> bool:
    """The HDF5 library locks a file for as long as it writes to it."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def has_writer(path: Path) -> bool:
    """Whether a program has the file open for writing, as far as Linux tells.

    It tells the file's owner and root, and only of programs on this machine, such as Samba.
    """
    with path.open("rb") as file:
        try:
            # A writer that comes just now breaks the lease, whose usual signal would end the node.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def has_holes(path: Path) -> bool:
    """Some copiers give the file its full length first, and fill it afterwards."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        return size > 0 and os.lseek(file.fileno(), 0, os.SEEK_HOLE) < size
