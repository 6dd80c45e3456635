"""C-STORE of images, and what follows from the status that a PACS gives each."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from io import BytesIO
from typing import cast

from pydicom import dcmread
from pydicom.filereader import read_partial
from pydicom.uid import UID, MRImageStorage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from adapters.pacs.association import Association
from adapters.pacs.peer import Peer

_MEDIUM = 0
_DUPLICATE = 0x0111


class Verdict(Enum):
    STORED = auto()
    WARNING = auto()
    """Stored, though perhaps changed."""
    NO_ROOM = auto()
    """Out of resources. Some PACS say the same of a file that they will never take."""
    REFUSED = auto()
    """Sending it again cannot help."""
    FAILED = auto()


@dataclass(frozen=True)
class Answer:
    """The status of one image.

    Attributes:
        comment: The peer's own text, which may name the patient.
        has_failed: The peer says that it did not store the image, whatever the status means.
    """

    uid: str
    status: int
    comment: str = ""
    has_failed: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.status == _DUPLICATE:  # A UID of ours names one file, so the PACS has this one.
            return Verdict.WARNING
        if not self.has_failed:
            if self.status == 0:
                return Verdict.STORED
            if self.status >> 12 == 0xB or self.status in (0x0001, 0x0107, 0x0116):
                return Verdict.WARNING
        if self.status >> 8 == 0xA7:
            return Verdict.NO_ROOM
        if self.status >> 8 == 0xA9 or self.status >> 12 == 0xC or self.status in (0x0122, 0x0124):
            return Verdict.REFUSED
        return Verdict.FAILED

    @property
    def is_stored(self) -> bool:
        return self.verdict in (Verdict.STORED, Verdict.WARNING)

    @property
    def meaning(self) -> str:
        _, name = STORAGE_SERVICE_CLASS_STATUS.get(self.status, ("", "unknown"))
        return f"status {self.status:04X} ({name or 'Success'})"


def store(
    peer: Peer, files: Iterable[tuple[str, bytes]], sop_class: str = MRImageStorage
) -> Generator[Answer, None, None]:
    """Send (UID, content) pairs of our own files on one association, and yield each answer.

    The first failure ends it.

    Raises:
        PeerError: The image in flight, if any, may or may not have been stored.
    """
    with Association(peer, sop_class) as association:
        context = association.accepted_contexts[0]
        request = C_STORE()
        request.AffectedSOPClassUID, request.Priority = UID(sop_class), _MEDIUM
        for uid, content in files:
            request.AffectedSOPInstanceUID = UID(uid)
            request.DataSet = _dataset(content, context.transfer_syntax[0])
            association.dimse.send_msg(request, cast(int, context.context_id))
            _, response = association.dimse.get_msg(block=True)
            yield (answer := Answer(uid, response.Status, response.ErrorComment or ""))
            if not answer.is_stored:
                return


def _dataset(content: bytes, syntax: UID) -> BytesIO:
    """A file's dataset. `send_c_store` would always decode and encode it, at twice the cost."""
    file = BytesIO(content)
    if read_partial(file, stop_when=lambda *_: True).file_meta.TransferSyntaxUID == syntax:
        return BytesIO(file.read())
    return BytesIO(encode(dcmread(BytesIO(content)), syntax.is_implicit_VR, True) or b"")
