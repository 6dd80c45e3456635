"""Where a peer is, how to connect to it, and the ways in which it can fail."""

import socket
import ssl
import struct
from contextlib import suppress
from dataclasses import dataclass

from adapters.tls import CertificateFileError, Certificates

# What pydicom and pynetdicom raise for bytes that are not what they claim to be.
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, EOFError, LookupError, OSError),
    *(RuntimeError, TypeError, ValueError, struct.error),
)


class PeerError(Exception):
    """An exchange broke off, so its outcome is unknown. The message says what to look at."""


class UnreachableError(PeerError):
    """The peer is away, and nothing was sent."""


class RejectedError(PeerError):
    """The peer refuses us, and will until somebody changes a setting."""


@dataclass(frozen=True)
class Peer:
    """A DICOM application, and the title under which we call it."""

    host: str
    port: int
    ae_title: str
    calling_ae_title: str
    timeout_s: float = 30
    tls: Certificates | None = None


def connect(host: str, port: int, timeout_s: float, tls: Certificates | None) -> socket.socket:
    try:
        context = tls.client_context() if tls else None
        connection = socket.create_connection((host, port), timeout_s)
    except CertificateFileError as error:
        raise UnreachableError(str(error)) from error
    except (socket.gaierror, UnicodeError) as error:
        raise UnreachableError(f"the name {host} is unknown: correct the host") from error
    except OSError as error:
        raise UnreachableError(
            f"cannot connect to {host}:{port} ({error.strerror or 'timed out'}): "
            "check the host, the port and the firewall, and that the server runs"
        ) from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        return context.wrap_socket(connection, server_hostname=host) if context else connection
    except ssl.SSLCertVerificationError as error:
        raise UnreachableError(
            f"the certificate of {host}:{port} is not trusted ({error.verify_message}): "
            "set tls.ca to its authority, and the host to a name in it"
        ) from error
    except OSError as error:
        raise UnreachableError(
            f"the TLS handshake with {host}:{port} failed: "
            "check that the port speaks TLS and that the server trusts tls.certificate"
        ) from error


def cut_off(connection: socket.socket) -> None:
    """End any read or write that another thread is waiting in."""
    with suppress(OSError):  # An SSLSocket's own shutdown would let it go on without encryption.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
