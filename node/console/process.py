"""The console's own process. It is started by `node.console.handle`."""

import os
import pickle
import socket
import sys

from node.console.app import console_app
from node.monitoring.web import web_server
from node.records.database import Database
from node.settings.file import Settings
from node.startup import exit_with_node, start_logging

NICENESS = 5


def main() -> None:
    settings: Settings = pickle.load(sys.stdin.buffer)
    assert settings.console
    exit_with_node()
    os.nice(NICENESS)
    start_logging()
    app = console_app(settings, Database(settings))
    server = web_server(app, settings.console, settings.console.tls_context())
    server.config.callback_notify, server.config.timeout_notify = _heartbeat, 0
    server.run([socket.socket(fileno=int(sys.argv[1]))])


async def _heartbeat() -> None:
    """uvicorn calls this once a second, for as long as its loop runs."""
    os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    main()
