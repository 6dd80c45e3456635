"""The sections for the web console and for alerts."""

import socket
import ssl
from typing import Annotated, Any

from pydantic import Field, HttpUrl, NonNegativeFloat, SecretStr, field_validator, model_validator

from adapters.tls import Certificates
from node.settings.base import ConfigPath, Endpoint, Port, Section, is_loopback


class ConsoleTls(Section):
    certificate: ConfigPath
    key: ConfigPath | None = None


class Console(Endpoint):
    """`url` is the address that people use, if that is not `host` and `port`."""

    port: Port = 9080
    tls: ConsoleTls | None = None
    url: HttpUrl | None = None
    idle_minutes: Annotated[float, Field(gt=0, le=24 * 60)] = 60

    @model_validator(mode="before")
    @classmethod
    def _encrypted_unless_local(cls, keys: Any) -> Any:
        host = keys.get("host") if isinstance(keys, dict) else None
        if isinstance(host, str) and not is_loopback(host) and not keys.get("tls"):
            raise ValueError(
                f"host {host!r} is not loopback, so passwords and patients need TLS: add "
                'tls = { certificate = "console.pem", key = "console.key" }'
            )
        return keys

    @field_validator("url")
    @classmethod
    def _is_a_safe_root(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.path != "/" or url.query or url.fragment or url.username):
            raise ValueError('must be a host alone, such as "https://recon.example.org:9080"')
        if url and url.scheme != "https" and not is_loopback((url.host or "").strip("[]")):
            raise ValueError("must start with https, unless it is loopback")
        return url

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        return Certificates(None, self.tls.certificate, self.tls.key).server_context()

    @property
    def address(self) -> str:
        """What a link to the console starts with."""
        if self.url:
            return str(self.url).rstrip("/")
        host = self.host
        if host in ("0.0.0.0", "::"):
            host = socket.getfqdn()
        elif ":" in host:
            host = f"[{host}]"
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"


class Notification(Section):
    """Where alerts go, as a URL of Apprise. It may hold a password.

    Attributes:
        gather_s: How long a change must last before it is told, with all that came meanwhile.
        outage_s: How long a destination or the worklist must be away.
        pause_s: While scans wait already, further ones are told of at most this often.
    """

    url: SecretStr
    gather_s: NonNegativeFloat = 10
    outage_s: NonNegativeFloat = 60
    pause_s: NonNegativeFloat = 600
