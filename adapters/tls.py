"""TLS contexts for every port that the node opens or calls."""

import ssl
from dataclasses import dataclass
from pathlib import Path


class CertificateFileError(OSError):
    """A PEM file cannot be loaded. The message names the files."""


@dataclass(frozen=True)
class Certificates:
    """PEM files: the authority that signed the other side's certificate, and our own pair."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    def client_context(self) -> ssl.SSLContext:
        """Verifies the server and its name. Without `ca`, the system's authorities are trusted."""
        return self._context(ssl.Purpose.SERVER_AUTH)

    def server_context(self) -> ssl.SSLContext:
        """With `ca`, a client must show a certificate which that authority has signed."""
        context = self._context(ssl.Purpose.CLIENT_AUTH)
        if self.ca:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def _context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.certificate, self.key) if path)
            raise CertificateFileError(
                f"cannot load the TLS files {files} ({error.strerror}): "
                "each must be a readable PEM file without a password"
            ) from error
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        return context
