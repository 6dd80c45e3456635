"""The lock that keeps a second node out of a data folder. Its file also tells commands the news."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from node.errors import NodeError

LOCK_FILE = "node.lock"
_NOTE_BYTES = 4096


class NodeLock:
    """Held until `release`, or until the process ends in any way."""

    def __init__(self, data_dir: Path) -> None:
        self._descriptor = os.open(data_dir / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        for _ in range(20):  # `biasrecon status` holds it for an instant.
            if _try_lock(self._descriptor, fcntl.LOCK_EX):
                self.note([])
                return
            time.sleep(0.05)
        self.release()
        raise NodeError(f"another node is already running in {data_dir}")

    def note(self, problems: list[str]) -> None:
        """Publishes what only the running node knows. A fixed size lets it work on a full disk."""
        text = "\n".join(problems).encode()
        with suppress(OSError):
            os.pwrite(self._descriptor, text[:_NOTE_BYTES].ljust(_NOTE_BYTES), 0)

    def release(self) -> None:
        os.close(self._descriptor)


def problems_of_running_node(data_dir: Path) -> list[str] | None:
    """What the node in `data_dir` has noted. None if no node runs there."""
    with suppress(FileNotFoundError), (data_dir / LOCK_FILE).open(errors="replace") as file:
        if not _try_lock(file.fileno(), fcntl.LOCK_SH):
            return file.read().strip().splitlines()
    return None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
