"""`biasrecon serve`."""

import signal
import threading

from node.cli.common import Config
from node.logs import start_logging
from node.service import Service
from node.settings.file import load_settings


def serve(config: Config) -> None:
    """Run the node until SIGTERM or Ctrl-C."""
    run_until_signal(Service(load_settings(config)))


def run_until_signal(service: Service) -> None:
    start_logging()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with service:
        while not stop.wait(1):  # A signal that another thread took is handled only on waking.
            pass
