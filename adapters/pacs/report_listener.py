"""Takes storage commitment reports that come on an association of the PACS's own."""

import threading
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom import evt
from pynetdicom.transport import ThreadedAssociationServer

from adapters.pacs.association import application_entity
from adapters.pacs.commitment import COMMITMENT, OnReport, take_report
from adapters.tls import Certificates

VERIFICATION = "1.2.840.10008.1.1"
_HANDSHAKE_S = 30


class ReportListener(ThreadedAssociationServer):
    """Serves reports and C-ECHO from its creation until `close`.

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
        self.bind(evt.EVT_N_EVENT_REPORT, take_report, [on_report])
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
