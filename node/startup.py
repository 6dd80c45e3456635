"""What a process does first: load its modules quickly, and start its log."""

import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from node.text import printable


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Keeps the garbage collector away from what the block loads, then and ever after."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


class _PlainFormatter(logging.Formatter):
    """A peer's or a converter's words cannot move the cursor, or pass for a line of the log."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def exit_with_node() -> None:
    """For a child of the node. Its standard input ends when the node does, however that died."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def start_logging() -> None:
    """To standard error. The log holds scan ids and states, and never patient data."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("node", "adapters"):
        logging.getLogger(package).setLevel(logging.INFO)
