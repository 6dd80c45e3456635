"""Streaming a measurement to an MRD server, as a scanner does."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import IO

import ismrmrd

from adapters.mrd.io import wire
from adapters.mrd.io.raw import RawScan
from adapters.mrd.io.wire import Kind
from adapters.mrd.limits import Limits
from adapters.scan import RefusedError

_CONFIG = Kind.CONFIG_FILE.id + b"default.xml".ljust(1024, b"\0")


class SendError(OSError):
    """The server did not acknowledge the scan. The message names the cause."""


@dataclass
class Reply:
    texts: list[str] = field(default_factory=list)
    images: list[ismrmrd.Image] = field(default_factory=list)

    @property
    def errors(self) -> list[str]:
        return [text.partition("ERROR")[2].strip(" :") for text in self.texts if "ERROR" in text]


def send(
    scan: RawScan,
    host: str,
    port: int,
    progress: Callable[[int], None] | None = None,
    tls: ssl.SSLContext | None = None,
    timeout: float = 900,
) -> Reply:
    """Returns once the server has acknowledged the scan. `progress` gets counts of readouts."""
    try:
        connection = socket.create_connection((host, port), timeout)
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=host)
    except OSError as error:
        raise SendError(f"cannot connect to {host}:{port}: {error.strerror or error}") from None
    reply = Reply()
    with connection, connection.makefile("rb") as stream:
        # A server that hangs up early has usually said why.
        with suppress(OSError):
            connection.sendall(_CONFIG)
            for readouts, message in scan.messages():
                connection.sendall(message)
                if progress:
                    progress(readouts)
        try:
            _read_reply(stream, reply)
        except (OSError, RefusedError) as error:
            lost = (
                "no answer in time" if isinstance(error, TimeoutError) else "the connection ended"
            )
            cause = "; ".join(reply.errors) or lost
            raise SendError(f"{host}:{port} did not acknowledge the scan: {cause}") from None
    return reply


def _read_reply(stream: IO[bytes], reply: Reply) -> None:
    limits = Limits(message_mb=1024)
    while (envelope := wire.read_envelope(stream, limits)).kind is not Kind.CLOSE:
        body = wire.read(stream, envelope.size)
        if envelope.kind is Kind.TEXT:
            reply.texts.append(wire.text_of(body).decode(errors="replace").strip())
        elif envelope.kind is Kind.IMAGE:
            reply.images.append(
                ismrmrd.Image.deserialize_from(BytesIO(envelope.start[2:] + body).read)
            )
