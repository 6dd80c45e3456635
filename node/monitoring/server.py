"""`/metrics` and `/health` over HTTP."""

import threading
from dataclasses import asdict

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from node.monitoring.metrics import to_metrics
from node.monitoring.status import take_status
from node.monitoring.web import web_server
from node.records.database import Database
from node.settings.base import Endpoint
from node.settings.file import Settings


class MonitoringServer:
    """Runs within the node's process, so that no answer means no node."""

    def __init__(self, endpoint: Endpoint, settings: Settings, database: Database) -> None:
        self._endpoint, self._settings, self._database = endpoint, settings, database
        routes = [Route("/metrics", self._metrics), Route("/health", self._health)]
        self._server = web_server(Starlette(routes=routes), endpoint)

    def start(self) -> None:
        sockets = [self._endpoint.listen()]
        self._thread = threading.Thread(
            target=self._server.run, args=[sockets], name="monitoring", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(10)

    def _metrics(self, _: Request) -> Response:
        status = take_status(self._settings, self._database)
        return Response(to_metrics(status), media_type=CONTENT_TYPE_LATEST)

    def _health(self, _: Request) -> Response:
        status = take_status(self._settings, self._database)
        body = {"healthy": status.healthy} | asdict(status)
        return JSONResponse(body, 200 if status.healthy else 503)
