"""`/metrics` and `/health` over HTTP."""

import json
import threading
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST

from node.monitoring.metrics import to_metrics
from node.monitoring.status import take_status
from node.records.database import Database
from node.settings.base import Endpoint
from node.settings.file import Settings


class MonitoringServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, endpoint: Endpoint, settings: Settings, database: Database) -> None:
        self.endpoint, self.settings, self.database = endpoint, settings, database

    def start(self) -> None:
        super().__init__((self.endpoint.host, self.endpoint.port), _Handler, False)
        self.socket.close()
        self.socket = self.endpoint.listen()
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.endpoint.admits(client_address[0])


class _Handler(BaseHTTPRequestHandler):
    server: MonitoringServer
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path not in ("/metrics", "/health"):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        status = take_status(self.server.settings, self.server.database)
        if path == "/metrics":
            self._answer(HTTPStatus.OK, CONTENT_TYPE_LATEST, to_metrics(status))
        else:
            code = HTTPStatus.OK if status.healthy else HTTPStatus.SERVICE_UNAVAILABLE
            body = json.dumps({"healthy": status.healthy} | asdict(status))
            self._answer(code, "application/json", body.encode())

    def _answer(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would drown the log."""
