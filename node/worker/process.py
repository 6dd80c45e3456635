"""The worker process's own loop. It is started by `node.worker.handle`."""

import signal
import sys
import threading
from multiprocessing.connection import Connection

import recon_core
from node.settings.file import Settings
from node.startup import exit_with_node, loading_for_good, start_logging
from node.worker.job import run_job
from node.worker.messages import Postponed, Progress


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_node()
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


if __name__ == "__main__":
    main()
