"""The log, on standard error. It holds scan ids and states, and never patient data."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for package in ("node", "adapters"):
        logging.getLogger(package).setLevel(logging.INFO)
