"""`biasrecon serve`, with a worker that does to a scan what its protocol is named for."""

import os
import sys
import threading
from pathlib import Path

COMMAND = (sys.executable, "-m", "tests.node.faulty_node")


def serve(config):
    from node.cli.admin import run_until_signal
    from node.service import Service
    from node.settings.file import load_settings
    from node.worker.handle import Worker

    settings = load_settings(Path(config))
    run_until_signal(Service(settings, Worker(settings, COMMAND)))


def work():
    from node.worker import job

    reconstruct_scan = job.reconstruct_scan

    def faulty(scan, *arguments, **keywords):
        fault, _, marker = scan.protocol.description.partition(" ")
        if fault == "raise":
            raise RuntimeError(f"a fault with {scan.identity.patient_name}")
        if fault == "exit":
            os._exit(7)
        if fault == "hang" and not (marker and Path(marker).exists()):
            print(f"worker {os.getpid()} hangs", file=sys.stderr, flush=True)
            threading.Event().wait()
        return reconstruct_scan(scan, *arguments, **keywords)

    job.reconstruct_scan = faulty
    job.recon_core.warm_up = lambda _: None  # Spares loading torch just to die.
    job.main()


if __name__ == "__main__":
    work() if sys.argv[1].isdigit() else serve(sys.argv[1])
