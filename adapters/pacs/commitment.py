"""Storage Commitment Push Model: asks a PACS to vouch for images, and takes its reports."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from socketserver import BaseServer
from typing import Any

from pydicom import Dataset
from pydicom.uid import MRImageStorage
from pynetdicom import evt
from pynetdicom.transport import ThreadedAssociationServer

from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import Association, application_entity
from adapters.pacs.peer import Peer, PeerError
from adapters.tls import Certificates

log = logging.getLogger(__name__)

VERIFICATION = "1.2.840.10008.1.1"
COMMITMENT, INSTANCE = "1.2.840.10008.1.20.1", "1.2.840.10008.1.20.1.1"
LINGER_S = 5.0
_HANDSHAKE_S = 30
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


def _take_report(event: evt.Event, on_report: OnReport) -> tuple[int, None]:
    """Handle an N-EVENT-REPORT. If it cannot be read or acted on, the PACS is told so."""
    try:
        on_report(Report.of(event.event_information))
    except Exception as error:
        log.warning("a commitment report could not be taken (%s)", type(error).__name__)
        return _PROCESSING_FAILURE, None
    return 0, None


class Requests(Association):
    """An association for requests. Reports that come back on it go to `on_report`."""

    def __init__(self, peer: Peer, on_report: OnReport) -> None:
        self._answering: list[threading.Thread] = []
        super().__init__(peer, COMMITMENT, [(evt.EVT_N_EVENT_REPORT, self._take, [on_report])])

    def ask(self, transaction_uid: str, uids: Iterable[str]) -> None:
        """Return once the PACS has taken the request, which promises no report."""
        asked = {"TransactionUID": transaction_uid, "ReferencedSOPSequence": references(uids)}
        answer, _ = self.send_n_action(dataset_of(asked), 1, COMMITMENT, INSTANCE)
        if status := answer.Status:
            raise PeerError(f"the peer refused the commitment request with status {status:04X}")

    def linger(self, at_most_s: float, is_over: Callable[[], bool]) -> None:
        """Keep the association open for a while, as some PACS report on it."""
        end = time.monotonic() + min(LINGER_S, at_most_s)
        while time.monotonic() < end and not (is_over() or self.fault):
            time.sleep(0.02)
        for thread in self._answering:
            thread.join()

    def _take(self, event: evt.Event, on_report: OnReport) -> tuple[int, None]:
        """pynetdicom answers each report in a thread, which must finish before the release."""
        self._answering.append(threading.current_thread())
        return _take_report(event, on_report)


class ReportListener(ThreadedAssociationServer):
    """Takes reports on associations of the PACS's own, and C-ECHO, until `close`.

    Args:
        admits: Whether an IP address may connect.
        on_report: If it raises, the PACS is told that its report failed.
    """

    daemon_threads = True

    def __init__(
        self,
        address: tuple[str, int],
        ae_title: str,
        admits: Callable[[str], bool],
        tls: Certificates | None,
        on_report: OnReport,
    ) -> None:
        self._admits = admits
        self._tls = tls.server_context() if tls else None
        entity = application_entity(ae_title)
        entity.require_called_aet = True
        entity.add_supported_context(VERIFICATION)
        entity.add_supported_context(COMMITMENT, scu_role=False, scp_role=True)  # The caller's.
        super().__init__(entity, address, ae_title, entity.supported_contexts)
        self.bind(evt.EVT_N_EVENT_REPORT, _take_report, [on_report])
        threading.Thread(target=self.serve_forever, name="reports", daemon=True).start()

    def close(self) -> None:
        BaseServer.shutdown(self)
        for association in self.active_associations:
            association.abort()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._admits(client_address[0])

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """The handshake runs here, so that a silent caller cannot block the others."""
        with suppress(OSError):
            request.settimeout(_HANDSHAKE_S)
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            super().process_request_thread(request, client_address)
