"""The HTTP server behind the console, the metrics and the health check: uvicorn on an endpoint."""

import asyncio
import ssl

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from node.settings.base import Endpoint

MAX_CONNECTIONS = 200
REQUEST_DEADLINE_S = 20.0


def web_server(
    app: ASGIApp, endpoint: Endpoint, tls: ssl.SSLContext | None = None
) -> uvicorn.Server:
    """A server to `run` on `endpoint.listen()`. It logs no request, as one may name a patient."""

    class Connection(H11Protocol):
        """Closed to peers that are not listed, and to those that never finish a request."""

        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            admitted = self.client and endpoint.admits(self.client[0])
            if admitted and len(self.connections) <= MAX_CONNECTIONS:
                self._watch_request()
            else:
                transport.abort()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._watch_request()

        def _watch_request(self) -> None:
            is_unfinished = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
            if is_unfinished and not self._deadline:
                self._deadline = self.loop.call_later(REQUEST_DEADLINE_S, self.transport.abort)
            elif self._deadline and not is_unfinished:
                self._deadline.cancel()
                self._deadline = None

    config = uvicorn.Config(
        app,
        loop="asyncio",
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    return uvicorn.Server(config)
