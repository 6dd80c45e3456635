"""Where a peer is, how to connect to it, and the ways in which it can fail."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path


class PeerError(Exception):
    """An exchange broke off, so its outcome is unknown. The message says what to look at."""


class UnreachableError(PeerError):
    """The peer is away, and nothing was sent."""


class RejectedError(PeerError):
    """The peer refuses us, and will until somebody changes a setting."""


@dataclass(frozen=True)
class Certificates:
    """PEM files for TLS. Without `ca`, the system's authorities are trusted."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    def context(self, purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH) -> ssl.SSLContext:
        """A context for TLS 1.2 or later that verifies the other side."""
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.certificate, self.key) if path)
            raise UnreachableError(
                f"cannot load the TLS files {files} ({error.strerror}): "
                "each must be a readable PEM file without a password"
            ) from error
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_mode = ssl.CERT_REQUIRED
        return context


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
    context = tls.context() if tls else None
    try:
        connection = socket.create_connection((host, port), timeout_s)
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
