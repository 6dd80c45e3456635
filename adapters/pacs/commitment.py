"""Storage Commitment Push Model: asks a PACS to vouch for images."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.uid import MRImageStorage

from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import MALFORMED, Association
from adapters.pacs.command import N_ACTION, N_EVENT_REPORT, RESPONSE, Command
from adapters.pacs.peer import Peer, PeerError

COMMITMENT, INSTANCE = "1.2.840.10008.1.20.1", "1.2.840.10008.1.20.1.1"
LINGER_S = 5.0
_PROCESSING_FAILURE = 0x0110


@dataclass(frozen=True)
class Report:
    """The images that the PACS keeps, and its failure reason for those that it does not."""

    transaction_uid: str
    kept: frozenset[str]
    failed: dict[str, int]

    @classmethod
    def of(cls, information: Dataset) -> "Report":
        failed = {
            str(item.ReferencedSOPInstanceUID): item.get("FailureReason") or _PROCESSING_FAILURE
            for item in information.get("FailedSOPSequence", [])
        }
        listed = information.get("ReferencedSOPSequence", [])
        kept = frozenset(str(item.ReferencedSOPInstanceUID) for item in listed) - set(failed)
        return cls(str(information.TransactionUID), kept, failed)


OnReport = Callable[[Report], None]


def references(uids: Iterable[str], **more: int) -> list[Dataset]:
    shared = {"ReferencedSOPClassUID": MRImageStorage, **more}
    return [dataset_of(shared | {"ReferencedSOPInstanceUID": uid}) for uid in uids]


class Requests(Association):
    """An association for requests. Reports that come back on it go to `on_report`."""

    def __init__(self, peer: Peer, on_report: OnReport) -> None:
        super().__init__(peer, COMMITMENT)
        self._on_report = on_report

    def ask(self, transaction_uid: str, uids: Iterable[str]) -> None:
        """Return once the PACS has taken the request, which promises no report."""
        asked = {"TransactionUID": transaction_uid, "ReferencedSOPSequence": references(uids)}
        self.request(
            N_ACTION,
            self.encode(dataset_of(asked)),
            RequestedSOPClassUID=COMMITMENT,
            RequestedSOPInstanceUID=INSTANCE,
            ActionTypeID=1,
        )
        while not (message := self.receive())[0].is_response:
            self._take(*message)
        if status := message[0].status:
            raise PeerError(f"the peer refused the commitment request with status {status:04X}")

    def linger(self, at_most_s: float, is_over: Callable[[], bool]) -> None:
        """Keep the association open for a while, as some PACS report on it."""
        end = time.monotonic() + min(LINGER_S, at_most_s)
        with suppress(PeerError):  # The request stands, and its report may come another way.
            while time.monotonic() < end and not is_over():
                if self.has_message(0.02):
                    self._take(*self.receive())

    def _take(self, command: Command, information: Dataset | None) -> None:
        try:
            report = Report.of(information or Dataset())
        except MALFORMED as error:
            raise PeerError("the peer sent a malformed commitment report") from error
        self._on_report(report)
        self.send(
            CommandField=N_EVENT_REPORT | RESPONSE,
            MessageIDBeingRespondedTo=command.message_id,
            AffectedSOPClassUID=COMMITMENT,
            AffectedSOPInstanceUID=INSTANCE,
            Status=0,
        )
