"""A listener on a spool of its own, and a client that sends chosen bytes."""

import socket
import time
from contextlib import contextmanager

from adapters.mrd.io import wire
from adapters.mrd.limits import DEFAULT_LIMITS
from adapters.scan import IncompleteError
from node.intake.listener import MrdListener
from node.settings.intake import Listener
from tests.programs import free_port


@contextmanager
def listening(spool, limits=DEFAULT_LIMITS, wait_for_images=None, **settings):
    listener = MrdListener(Listener(port=free_port(), **settings), limits, spool, wait_for_images)
    listener.start()
    try:
        yield listener
    finally:
        listener.stop()


def connect(listener):
    return socket.create_connection(("127.0.0.1", listener.port), timeout=60)


def answers(client):
    """Each message's kind and body, until the node hangs up."""
    found = []
    with client.makefile("rb") as stream:
        try:
            while envelope := wire.read_envelope(stream, DEFAULT_LIMITS):
                found.append((envelope.kind, wire.read(stream, envelope.size)))
        except IncompleteError:
            return found


def exchange(listener, data):
    with connect(listener) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return answers(client)


def stream_of(raw):
    return b"".join(message for _, message in raw.messages())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def ended(spool, count=1):
    """The spool's entries in their order of arrival, once `count` of them have ended."""
    wait_for(lambda: sum(bool(spool[name].ending()) for name in spool.ids()) >= count)
    return sorted((spool[name] for name in spool.ids()), key=lambda entry: entry.arrival().at)
