"""The worker process's own loop. It is started by `node.worker.handle`."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

import recon_core
from node.settings.file import Settings
from node.startup import loading_for_good, start_logging
from node.worker.job import run_job
from node.worker.messages import Postponed, Progress


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_node, daemon=True).start()
    start_logging()
    node = Connection(int(sys.argv[1]))
    turn = threading.Lock()

    def tell(message: object) -> None:
        with turn:
            node.send(message)

    try:
        settings: Settings = node.recv()
        try:
            with loading_for_good():
                recon_core.warm_up(settings.reconstruction.options())
        except recon_core.InputError as error:
            tell(Postponed(str(error)))
            return
        tell(Progress())
        while True:
            tell(run_job(node.recv(), settings, tell))
    except (EOFError, ConnectionError):
        return


def _exit_with_node() -> None:
    """Standard input ends when the node does, however it died."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
