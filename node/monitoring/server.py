"""The status over HTTP: `/metrics` for Prometheus, and `/health`."""

import threading
from dataclasses import asdict

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from node.monitoring.status import Status, take_status
from node.monitoring.web import web_server
from node.records.database import Database
from node.settings.base import Endpoint
from node.settings.file import Settings

_NODE = {
    "healthy": "1 if nothing keeps the node from working",
    "disk_free_bytes": "Free space in the data folder",
    "disk_total_bytes": "Size of the data folder's disk",
    "needing_a_person": "Scans that are held, or that nobody has acknowledged",
    "oldest_queued_seconds": "How long the oldest queued scan has waited",
    "awaiting_worklist": "Scans that are ready to go, but for the answer of the worklist",
    "open_removals": "Series that a destination may still show under a former identity",
    "outliers_last_day": "Reconstructions of the last 24 hours in which a drift measure stood out",
}
_DESTINATION = {
    "pending": "Series that wait to be sent",
    "failing": "Pending series whose last try failed",
    "failing_seconds": "How long the tries have been failing",
    "held": "Series that wait for a person",
    "oldest_pending_seconds": "Age of the oldest pending series",
}


def to_metrics(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="biasrecon", registry=registry)

    for name, meaning in _NODE.items():
        gauge(name, meaning).set(getattr(status, name))
    scans = gauge("scans", "Scans in each state", "state")
    for state, count in status.scans.items():
        scans.labels(state).set(count)
    for name, meaning in _DESTINATION.items():
        queues = gauge(f"destination_{name}", meaning, "destination")
        for destination, queue in status.destinations.items():
            queues.labels(destination).set(getattr(queue, name))
    return generate_latest(registry)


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
