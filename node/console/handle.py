"""The node's hold on the console's process.

The console shares only the database with the node, and yields the processor to it. So a slow or
broken console delays no scan: it is named as a problem, and started again. One that freezes is
killed, since it might hold the database's lock.
"""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress

from node.errors import NodeError
from node.settings.console import Console
from node.settings.file import Settings
from node.stage import Stage

CONSOLE_COMMAND = (sys.executable, "-P", "-m", "node.console.process")
LOOK_S = 3.0
MAX_SILENT_LOOKS = 5

log = logging.getLogger(__name__)


class ConsoleProcess(Stage):
    """Keeps the console running.

    Attributes:
        problem: Why it does not run. None if it does.
    """

    def __init__(self, console: Console, settings: Settings) -> None:
        super().__init__("console", self._keep_running, period=LOOK_S)
        self.problem: str | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self._console, self._settings = console, settings
        self._silent_looks: int | None = None  # None until its first heartbeat.

    def stop(self, timeout: float | None = 10) -> None:
        super().stop(timeout)
        self._kill()

    def _keep_running(self) -> None:
        if self.process:
            if not (fault := self._fault_of(self.process)):
                return
            self._note(fault)
            self._kill()
        try:
            self._start_process()
        except (NodeError, OSError) as error:
            self._note(str(error))

    def _fault_of(self, process: subprocess.Popen[bytes]) -> str | None:
        assert process.stdout
        if process.poll() is not None:
            return f"its process ended with status {process.returncode}"
        if process.stdout.read():
            self.problem, self._silent_looks = None, 0
        elif self._silent_looks is not None:
            self._silent_looks += 1
        return "it stopped answering" if self._silent_looks == MAX_SILENT_LOOKS else None

    def _start_process(self) -> None:
        self._console.tls_context()  # A faulty certificate is named here, and not as a crash.
        with self._console.listen() as listener:
            self.process = subprocess.Popen(
                [*CONSOLE_COMMAND, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                process_group=0,  # Ctrl-C is for the node, which then ends the console.
            )
        assert self.process.stdin and self.process.stdout
        self._silent_looks = None
        os.set_blocking(self.process.stdout.fileno(), False)
        pickle.dump(self._settings, self.process.stdin)
        self.process.stdin.flush()
        log.info("the console is at %s", self._console.address)

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            log.error("the console will try again: %s", problem)
        self.problem = problem

    def _kill(self) -> None:
        if self.process:
            with suppress(BrokenPipeError), self.process:
                self.process.kill()
            self.process = None
