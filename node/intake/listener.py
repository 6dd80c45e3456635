"""The MRD port: who may connect, and a thread for each that does."""

import logging
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress

from adapters.mrd.limits import Limits
from adapters.tls import CertificateFileError, Certificates
from node.errors import NodeError
from node.intake.connection import GREETING_S, Connection, WaitForImages, error_message
from node.records.spool import Spool
from node.settings.intake import Listener, ListenerTls
from node.stage import Stage, describe_for_log

REFUSAL_MEMORY_S = 300

log = logging.getLogger(__name__)


class MrdListener(Stage):
    """The port is open once this is made. Raises NodeError if it cannot be."""

    def __init__(
        self, settings: Listener, limits: Limits, spool: Spool, wait_for_images: WaitForImages
    ) -> None:
        super().__init__("listener", self._accept)
        self._settings, self._limits, self._spool = settings, limits, spool
        self._wait_for_images = wait_for_images
        self._tls = tls_context(settings.tls) if settings.tls else None
        self._clients: dict[threading.Thread, tuple[socket.socket, str]] = {}
        self.port = settings.port
        self._server = settings.listen()
        self._refused_at: float | None = None

    @property
    def refusals(self) -> str | None:
        """A problem for the node's health, for a while after a scanner found no free slot."""
        if self._refused_at is None or time.monotonic() - self._refused_at >= REFUSAL_MEMORY_S:
            return None
        return (
            f"a connection was refused at the limit of listener.connections = "
            f"{self._settings.connections}; the log names the peers that held them"
        )

    def stop(self, timeout: float | None = 10) -> None:
        """Scans that are still coming in end as incomplete, and are not acknowledged."""
        self.stopping.set()
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        super().stop(timeout)
        self._server.close()
        clients = dict(self._clients)
        for client, _ in clients.values():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        for thread in clients:
            if self._spool.uploading:
                thread.join(timeout)

    def _accept(self) -> bool:
        try:
            client, (peer, *_) = self._server.accept()
        except OSError:
            if self.stopping.is_set():
                return False
            raise
        if not self._settings.admits(peer):
            log.warning("refused %s, which is not in listener.allow", peer)
            client.close()
        elif len(self._clients) >= (limit := self._settings.connections):
            cause = f"the node is past the limit of listener.connections = {limit}"
            holders = Counter(holder for _, holder in self._clients.copy().values())
            log.warning("refused %s: %s, held by %s", peer, cause, dict(holders))
            self._refused_at = time.monotonic()
            with client, suppress(OSError):
                client.sendall(b"" if self._tls else error_message(cause))
        else:
            thread = threading.Thread(target=self._serve, args=(client, peer), daemon=True)
            self._clients[thread] = client, peer
            thread.start()
        return True

    def _serve(self, accepted: socket.socket, peer: str) -> None:
        try:
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # TLS takes its socket over, and `stop` needs one that it can still shut down.
            client = accepted.dup()
            client.settimeout(min(GREETING_S, self._settings.idle_s))
            with self._tls.wrap_socket(client, server_side=True) if self._tls else client as client:
                Connection(
                    client, peer, self._settings, self._limits, self._spool, self._wait_for_images
                ).serve()
        except Exception as error:
            log.warning("the connection from %s failed: %s", peer, describe_for_log(error))
        finally:
            del self._clients[threading.current_thread()]
            accepted.close()


def tls_context(tls: ListenerTls) -> ssl.SSLContext:
    try:
        return Certificates(tls.ca, tls.certificate, tls.key).server_context()
    except CertificateFileError as error:
        raise NodeError(f"listener.tls: {error}") from None
