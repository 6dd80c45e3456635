"""Peers for the answers that no installable PACS gives on demand."""

import socket
import threading
from contextlib import contextmanager, suppress

from pynetdicom import AE, evt

from adapters.pacs.embedded import EmbeddedPacs
from adapters.pacs.worklist import WORKLIST
from tests.peers import HOST


class ScriptedPacs(EmbeddedPacs):
    """Answers the n-th C-STORE, counted from 0, with `status(n)`."""

    def __init__(self, status):
        super().__init__(None)
        self.status = status
        self.received = []

    def store(self, event):
        self.received.append(event.request.AffectedSOPInstanceUID)
        return self.status(len(self.received) - 1)

    def address(self, **more):
        return {"host": HOST, "port": self.port, "ae_title": self.ae_title, **more}


@contextmanager
def scripted_worklist(*answers):
    """The port of a worklist that gives these (status, dataset) pairs to every query."""
    entity = AE()
    entity.add_supported_context(WORKLIST)
    handlers = [(evt.EVT_C_FIND, lambda _: iter(answers))]
    server = entity.start_server((HOST, 0), block=False, evt_handlers=handlers)
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


@contextmanager
def parrot(*replies):
    """The port of a server that answers each read of one connection with the next reply."""

    def serve():
        with suppress(OSError), server.accept()[0] as connection:
            for reply in replies:
                connection.recv(2**20)
                connection.sendall(reply)

    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
