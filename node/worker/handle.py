"""The node's hold on its worker process: start it, give it a job, notice its death."""

import logging
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from node.records.states import State
from node.settings.file import Settings
from node.worker.messages import Described, Died, Ended, Glance, Heartbeat, Job, Outcome, Postponed

WORKER_COMMAND = (sys.executable, "-P", "-m", "node.worker.job")
_START_S = 600
_LOOK_S = 0.25

log = logging.getLogger(__name__)


class Worker:
    """One warm process. All methods belong to one thread.

    Each wait asks `wanted()` a few times a second. Once that is False, the process is killed and
    the result is None.
    """

    def __init__(self, settings: Settings, command: Sequence[str] = WORKER_COMMAND) -> None:
        self._settings = settings
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Connection

    def warm_up(self, wanted: Callable[[], bool]) -> Heartbeat | Postponed | None:
        """Starts the process if it does not run, and waits until it has loaded the model."""
        if self._process and self._process.poll() is None:
            return Heartbeat()
        self.kill()
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*self._command, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        answer = self._ask(self._settings, _START_S, wanted)
        if isinstance(answer, Died | Postponed):
            self.kill()
            return Postponed(f"the worker cannot start: {answer.reason}")
        if answer is None:
            return None
        log.info("the worker is ready, as process %d", self._process.pid)
        return Heartbeat()

    def run(
        self,
        job: Job | Glance,
        wanted: Callable[[], bool],
        on_described: Callable[[Described], None],
    ) -> Outcome | None:
        patience = self._settings.reconstruction.stall_s
        answer = self._ask(job, patience, wanted)
        while isinstance(answer, Heartbeat | Described):
            if isinstance(answer, Described):
                on_described(answer)
            answer = self._ask(None, patience, wanted)
        if isinstance(answer, Ended) and answer.state == State.FAILED:
            self.kill()  # An error may leave a GPU unusable for the process that met it.
        if isinstance(answer, Postponed) and answer.needs_new_worker:
            self.kill()
        return answer

    def kill(self) -> None:
        if self._process:
            with self._process, self._pipe:
                self._process.kill()
            self._process = None

    def _ask(
        self, question: Settings | Job | Glance | None, patience: float, wanted: Callable[[], bool]
    ) -> Outcome | Heartbeat | Described | None:
        deadline = time.monotonic() + patience
        try:
            if question:
                self._pipe.send(question)
            while wanted():
                if self._pipe.poll(_LOOK_S):
                    return self._pipe.recv()
                if time.monotonic() > deadline:
                    self.kill()
                    return Died(f"it made no progress for {patience:g} s")
        except (EOFError, OSError):
            return self._cause_of_death()
        self.kill()
        return None

    def _cause_of_death(self) -> Died:
        assert self._process
        process = self._process
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            return Died("it stopped answering")
        finally:
            self.kill()
        if process.returncode >= 0:
            return Died(f"it exited with status {process.returncode}")
        hint = ", perhaps for lack of memory" if process.returncode == -signal.SIGKILL else ""
        return Died(f"it got signal {-process.returncode}{hint}")
