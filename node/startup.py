"""What a process does first: load its modules quickly, and start its log."""

import atexit
import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager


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


def start_logging() -> None:
    """To standard error. The log holds scan ids and states, and never patient data."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for package in ("node", "adapters"):
        logging.getLogger(package).setLevel(logging.INFO)
