"""The settings for DICOM peers, and the rules that choose among them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from adapters.scan import Spokes
from node.settings.base import ConfigPath, Endpoint, Port, Seconds, Section, is_loopback
from recon_core.types import Denoising, Method


def _check_ae_title(title: str) -> str:
    title = title.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


AeTitle = Annotated[str, AfterValidator(_check_ae_title)]


def _check_character_set(name: str) -> str:
    from pydicom.charset import python_encoding  # Most commands start without pydicom.

    if not all(term in python_encoding for term in name.split("\\")):
        raise ValueError(
            'give a DICOM term, such as "ISO_IR 100" (Latin-1) or "ISO_IR 192" (UTF-8)'
        )
    return name


class Tls(Section):
    """Whom to trust, and what to show. Without `ca`, the system's authorities are trusted."""

    ca: ConfigPath | None = None
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("key needs certificate")
        return self


class Dicom(Endpoint):
    """The node as a DICOM peer. It listens only if a destination uses storage commitment."""

    ae_title: AeTitle = "BIASRECON"
    port: Port = 11112
    tls: Tls | None = None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls and not (self.tls.certificate and self.tls.ca):
            raise ValueError("tls needs the node's certificate, and the ca that signed the PACS's")
        return self


class Worklist(Section):
    """A Modality Worklist server."""

    host: str
    port: Port
    ae_title: AeTitle
    timeout_s: Seconds = 30
    tls: Tls | None = None
    character_set: Annotated[str, AfterValidator(_check_character_set)] | None = None


class Destination(Section):
    """A PACS: `host`, `port` and `ae_title` for C-STORE, or `url` for STOW-RS."""

    name: Annotated[str, Field(pattern=r"^\w[\w .-]{0,63}$")]
    host: str = ""
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    ae_title: AeTitle = ""
    url: HttpUrl | None = None
    authorization_file: ConfigPath | None = None
    tls: Tls | None = None
    timeout_s: Seconds = 30
    commitment: bool = False
    commitment_timeout_s: Seconds = 600
    rejection_notes: bool = False
    deidentified: bool = False
    allow_faces: bool = False

    @property
    def copy_name(self) -> str | None:
        """Which copy of a series it gets: its own if it is de-identified, else the clinical one."""
        return self.name if self.deidentified else None

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        address = {"host": self.host, "port": self.port, "ae_title": self.ae_title}
        if self.url is None:
            if missing := [key for key, value in address.items() if not value]:
                raise ValueError(f"{missing[0]} is missing: give host, port and ae_title, or url")
            if self.authorization_file:
                raise ValueError("authorization_file needs url")
        elif any(address.values()) or self.commitment:
            raise ValueError("url is for STOW-RS, which has no host, port, ae_title or commitment")
        elif self.url.username or self.url.password:
            raise ValueError("url must hold no password: use authorization_file")
        elif self.tls and self.url.scheme != "https":
            raise ValueError("tls needs a url that starts with https")
        elif self.authorization_file and not (
            self.url.scheme == "https" or is_loopback((self.url.host or "").strip("[]"))
        ):
            raise ValueError("credentials for another machine need a url that starts with https")
        return self


class Rule(Section):
    """The method and the destinations for matching scans. None leaves the default: all of them."""

    scanner: str = "*"
    protocol: str = "*"
    skip: bool = False
    method: Method | None = None
    denoising: Denoising | None = None
    phase: bool = False
    estimate_shading: bool = False
    destinations: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    urgent: bool = False
    spokes: Spokes | None = None


def rule_for(rules: Sequence[Rule], scanner: str, protocol: str) -> Rule:
    """The first rule whose patterns match, in any case."""
    for rule in rules:
        pairs = (scanner, rule.scanner), (protocol, rule.protocol)
        if all(fnmatchcase(name.casefold(), pattern.casefold()) for name, pattern in pairs):
            return rule
    return Rule()


def check_routing(destinations: Sequence[Destination], rules: Sequence[Rule]) -> None:
    """Refuse two destinations of one name, and a rule that names none of them."""
    names = [destination.name for destination in destinations]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two destinations are named {name!r}")
    for rule in rules:
        if unknown := set(rule.destinations or ()) - set(names):
            raise ValueError(f"a rule names the destination {min(unknown)!r}, which does not exist")
