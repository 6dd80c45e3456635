"""Which files lie in the watch folder."""

import os
import stat
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from node.settings.intake import Watch

# Copies under way, and what file managers leave behind.
_IGNORED = (".*", "~*", "*~", "*.tmp", "*.part", "*.partial", "*.filepart", "*.crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "lost+found", "[#$]recycle*", "system volume information")


class Stamp(NamedTuple):
    """A file as it was at one moment. Stamps sort oldest first, as noise comes before its scan."""

    modified_ns: int
    path: str
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "Stamp":
        return cls(status.st_mtime_ns, path, status.st_size, status.st_ctime_ns)

    def is_current(self) -> bool:
        return self == Stamp.of(self.path, os.lstat(self.path))


def list_files(watch: Watch, data_dir: Path) -> tuple[set[Stamp], list[OSError]]:
    """The files, and the errors of the subfolders that could not be listed.

    Links are not followed: one could point at any file of the node.
    """
    ignored = [pattern.lower() for pattern in (*_IGNORED, *_LITTER, *watch.ignore)]
    own = data_dir.resolve()
    files: set[Stamp] = set()
    errors: list[OSError] = []

    def visit(folder: Path | str) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                if any(fnmatchcase(entry.name.lower(), pattern) for pattern in ignored):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode):
                        files.add(Stamp.of(entry.path, status))
                    elif stat.S_ISDIR(status.st_mode) and Path(entry).resolve() != own:
                        visit(entry.path)
                except FileNotFoundError:
                    continue
                except OSError as error:
                    errors.append(error)

    visit(watch.path)
    return files, errors
