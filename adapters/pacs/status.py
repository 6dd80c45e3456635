"""What a PACS said of one image, and what follows from it."""

from dataclasses import dataclass
from enum import Enum, auto

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS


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
    """The status of one image. `comment` is the peer's own text and may name the patient."""

    uid: str
    status: int
    comment: str = ""

    @property
    def verdict(self) -> Verdict:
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
