"""A thread that does one stage's work, and that other stages can wake."""

import logging
import threading
import time
import traceback
from collections.abc import Callable

from node.errors import DatabaseError

MAX_BACKOFF_S = 60

log = logging.getLogger(__name__)


def describe_for_log(error: BaseException) -> str:
    """What went wrong and where. Most messages could quote patient data, so they are left out."""
    if isinstance(error, DatabaseError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    places = traceback.extract_tb(error.__traceback__)[-3:]
    return " ".join([type(error).__name__, *(f"at {p.filename}:{p.lineno}" for p in places)])


class Backoff:
    """A pause after each failure, which doubles from a second to a minute."""

    def __init__(self) -> None:
        self._length_s, self._end = 1.0, 0.0

    def begin(self) -> None:
        self._end = time.monotonic() + self._length_s
        self._length_s = min(2 * self._length_s, MAX_BACKOFF_S)

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._end


class Stage(threading.Thread):
    """Calls `step` again and again while it returns True, then sleeps until woken.

    It also looks every `period` seconds, which is how it learns of a command's changes. A step
    that raises is tried again after that time, so steps must be safe to repeat.

    Attributes:
        trouble: Why the last step failed. None if it did not.
    """

    def __init__(self, name: str, step: Callable[[], bool | None], period: float = 1.0) -> None:
        super().__init__(name=name, daemon=True)
        self.stopping = threading.Event()
        self.trouble: str | None = None
        self._step = step
        self._period = period
        self._woken = threading.Event()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, timeout: float | None = 10) -> None:
        self.stopping.set()
        self.wake()
        if self.is_alive():
            self.join(timeout)

    def run(self) -> None:
        while not self.stopping.is_set():
            self._woken.clear()
            if not self._try_step() and not self.stopping.is_set():
                self._woken.wait(self._period)

    def _try_step(self) -> bool | None:
        try:
            more = self._step()
        except Exception as error:
            trouble = describe_for_log(error)
            if trouble != self.trouble:
                log.error("%s will try again: %s", self.name, trouble)
            self.trouble = trouble
            return False
        if self.trouble:
            log.info("%s works again", self.name)
        self.trouble = None
        return more
