"""From settings to the adapters' description of a peer."""

from collections.abc import Generator, Iterator

from pydicom.uid import MRImageStorage

from adapters.pacs.commitment import OnReport, ReportListener
from adapters.pacs.peer import Peer, PeerError
from adapters.pacs.store import Answer, store
from adapters.pacs.stow import WebPeer, stow
from adapters.tls import Certificates
from node.errors import NodeError
from node.settings.delivery import Destination, Tls, Worklist
from node.settings.file import Settings


def dicom_peer(settings: Settings, entry: Destination | Worklist) -> Peer:
    calling, tls = settings.dicom.ae_title, _certificates(entry.tls)
    return Peer(entry.host, entry.port, entry.ae_title, calling, entry.timeout_s, tls)


def web_peer(entry: Destination) -> WebPeer:
    tls = _certificates(entry.tls)
    return WebPeer(str(entry.url), entry.timeout_s, tls, entry.authorization_file)


def send_files(
    settings: Settings,
    entry: Destination,
    files: Iterator[tuple[str, bytes]],
    sop_class: str = MRImageStorage,
) -> Generator[Answer, None, None]:
    """By STOW-RS or by C-STORE, as the destination asks."""
    if entry.url:
        return stow(web_peer(entry), files)
    return store(dicom_peer(settings, entry), files, sop_class)


def report_listener(settings: Settings, on_report: OnReport) -> ReportListener:
    own = settings.dicom
    address, tls = (own.host, own.port), _certificates(own.tls)
    try:
        return ReportListener(address, own.ae_title, own.admits, tls, on_report)
    except (OSError, PeerError) as error:
        raise NodeError(
            f"cannot take commitment reports on {own.host}:{own.port} ({error}): correct [dicom]"
        ) from error


def _certificates(tls: Tls | None) -> Certificates | None:
    return Certificates(tls.ca, tls.certificate, tls.key) if tls else None
