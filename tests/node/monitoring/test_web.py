import socket
import threading
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import pytest
from starlette.responses import PlainTextResponse

from node.monitoring import web
from node.settings.base import Endpoint
from tests.programs import free_port


@pytest.fixture
def address():
    endpoint = Endpoint(port=free_port())
    server = web.web_server(PlainTextResponse("here"), endpoint)
    thread = threading.Thread(target=server.run, args=[[endpoint.listen()]])
    thread.start()
    yield endpoint.host, endpoint.port
    server.should_exit = True
    thread.join()


def is_closed(client):
    with suppress(ConnectionResetError):
        return client.recv(1) == b""
    return True


@pytest.mark.parametrize("start", [b"", b"GET / HTTP/1.1\r\nHost: a"])
def test_a_request_that_never_ends_loses_its_connection(address, monkeypatch, start):
    monkeypatch.setattr(web, "REQUEST_DEADLINE_S", 0.3)
    with socket.create_connection(address, timeout=60) as client:
        client.sendall(start)
        assert is_closed(client)


def test_connections_past_the_limit_are_refused_until_others_end(address, monkeypatch):
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 2)
    with ExitStack() as stack:
        *kept, extra = [stack.enter_context(socket.create_connection(address, 10)) for _ in "abc"]
        assert is_closed(extra)
        for client in kept:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert client.makefile("rb").read().endswith(b"here")
    assert urlopen("http://{}:{}/".format(*address), timeout=60).read() == b"here"
