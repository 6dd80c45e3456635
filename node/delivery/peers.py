"""From settings to the adapters' description of a peer."""

from adapters.pacs.peer import Certificates, Peer
from adapters.pacs.stow import WebPeer
from node.delivery.settings import Destination, Tls, Worklist
from node.settings.file import Settings


def dicom_peer(settings: Settings, entry: Destination | Worklist) -> Peer:
    calling, tls = settings.dicom.ae_title, certificates(entry.tls)
    return Peer(entry.host, entry.port, entry.ae_title, calling, entry.timeout_s, tls)


def web_peer(entry: Destination) -> WebPeer:
    tls = certificates(entry.tls)
    return WebPeer(str(entry.url), entry.timeout_s, tls, entry.authorization_file)


def certificates(tls: Tls | None) -> Certificates | None:
    return Certificates(tls.ca, tls.certificate, tls.key) if tls else None
