"""Tries each DICOM peer as the node will use it, without sending an image.

Each probe returns what it found, or raises an error that says what to change.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydicom.uid import MRImageStorage, generate_uid

from adapters.pacs import stow
from adapters.pacs.association import Association
from adapters.pacs.commitment import OnReport, Report, Requests
from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.worklist import find_orders
from node.delivery.peers import dicom_peer, report_listener, web_peer
from node.delivery.settings import Destination, Worklist
from node.lock import problems_of_running_node
from node.settings.file import Settings


def try_storage(settings: Settings, entry: Destination) -> str:
    if entry.url:
        stow.probe(web_peer(entry))
        return f"{entry.url} answers STOW-RS"
    with Association(dicom_peer(settings, entry), MRImageStorage):
        return f"{entry.ae_title} at {entry.host}:{entry.port} takes MR images"


def try_worklist(settings: Settings, entry: Worklist) -> str:
    try:
        find_orders(dicom_peer(settings, entry), patient_id="BIASRECON-CHECK")
    except (UnreachableError, RejectedError):
        raise
    except PeerError as error:
        raise PeerError(f"{error}: check that it lets {settings.dicom.ae_title} query") from None
    return f"{entry.ae_title} at {entry.host}:{entry.port} answers queries"


def try_commitment(settings: Settings, entry: Destination) -> str:
    """Ask for an image that does not exist, and expect a report which says so."""
    own, transaction_uid = settings.dicom, generate_uid(None)
    reports: dict[str, Report] = {}

    def take(report: Report) -> None:
        reports[report.transaction_uid] = report

    with _listening(settings, take) as listening:
        deadline = time.monotonic() + entry.timeout_s * listening
        with Requests(dicom_peer(settings, entry), take) as requests:
            try:
                requests.ask(transaction_uid, [generate_uid(None)])
            except PeerError as error:
                raise PeerError(f"{error}: let {own.ae_title} ask for commitment") from None
            requests.linger(entry.timeout_s * listening, lambda: transaction_uid in reports)
        while transaction_uid not in reports and time.monotonic() < deadline:
            time.sleep(0.05)
    if not listening:
        return "takes requests; the way back is only tried while the node is stopped"
    if transaction_uid not in reports:
        raise PeerError(
            f"no report came within {entry.timeout_s:g} s: register {own.ae_title} with port "
            f"{own.port} in the PACS, and check host and allow under [dicom]"
        )
    if reports[transaction_uid].kept:
        raise PeerError("it vouches for an image that it never got: set commitment = false")
    return "reports come back"


@contextmanager
def _listening(settings: Settings, take: OnReport) -> Iterator[bool]:
    """Listen for reports, unless the running node does."""
    if problems_of_running_node(settings.data_dir) is not None:
        yield False
    else:
        with closing(report_listener(settings, take)):
            yield True
