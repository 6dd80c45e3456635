"""C-STORE of MR images."""

from collections.abc import Generator, Iterable
from io import BytesIO

from pydicom import dcmread
from pydicom.uid import MRImageStorage

from adapters.dicom.encoding import dataset_bytes
from adapters.pacs.association import Association
from adapters.pacs.command import C_STORE
from adapters.pacs.peer import Peer
from adapters.pacs.status import Answer


def store(peer: Peer, files: Iterable[tuple[str, bytes]]) -> Generator[Answer, None, None]:
    """Send (UID, content) pairs of our own files on one association, and yield each answer.

    The first failure ends it. The next file is fetched while the peer works on the last.

    Raises:
        PeerError: The image in flight, if any, may or may not have been stored.
    """
    files = iter(files)
    with Association(peer, MRImageStorage) as association:
        file = next(files, None)
        while file:
            uid, content = file
            association.request(
                C_STORE,
                _dataset(content, association),
                AffectedSOPClassUID=MRImageStorage,
                AffectedSOPInstanceUID=uid,
                Priority=0,
            )
            file = next(files, None)
            response, _ = association.response()
            yield (answer := Answer(uid, response.status, response.comment))
            if not answer.is_stored:
                return


def _dataset(content: bytes, association: Association) -> bytes | memoryview:
    if association.is_implicit:
        return association.encode(dcmread(BytesIO(content)))
    return dataset_bytes(content)
