"""C-STORE of MR images."""

from collections.abc import Generator, Iterable
from io import BytesIO

from pydicom import dcmread
from pydicom.uid import MRImageStorage

from adapters.dicom.encoding import dataset_bytes
from adapters.pacs.association import Association
from adapters.pacs.peer import Peer
from adapters.pacs.status import Answer

_C_STORE = 0x0001


def store(peer: Peer, files: Iterable[tuple[str, bytes]]) -> Generator[Answer, None, None]:
    """Send (UID, content) pairs of our own files on one association, and yield each answer.

    The next file is fetched while the peer works on the last, but is sent only when the caller
    asks for its answer.

    Raises:
        PeerError: The image in flight, if any, may or may not have been stored.
    """
    files = iter(files)
    with Association(peer, MRImageStorage) as association:
        file = next(files, None)
        while file:
            uid, content = file
            if association.is_implicit:
                data = association.encode(dcmread(BytesIO(content)))
            else:
                data = dataset_bytes(content)
            association.request(
                _C_STORE,
                data,
                AffectedSOPClassUID=MRImageStorage,
                AffectedSOPInstanceUID=uid,
                Priority=0,
            )
            file = next(files, None)
            response = association.response().command
            yield Answer(uid, response.Status, str(response.get("ErrorComment", "")))
