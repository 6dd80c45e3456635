"""What the sections of the configuration share: paths, ports and the rules for a table."""

import os
import socket
from contextvars import ContextVar
from ipaddress import IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    ValidationInfo,
    field_validator,
    model_validator,
)

from node.errors import NodeError

SCRATCH = "biasrecon-scratch"
"""The one folder in `data_dir` that the node empties. No user would have one of this name."""

config_folder: ContextVar[Path] = ContextVar("config_folder")


def _beside_config(path: object) -> Path:
    if not isinstance(path, str | Path) or not str(path).strip():
        raise ValueError("must be a path in quotes, and not empty")
    return config_folder.get(Path.cwd()) / os.path.expanduser(path)  # noqa: PTH111 (never raises)


ConfigPath = Annotated[Path, BeforeValidator(_beside_config)]
"""A path. A relative one starts at the configuration file's folder."""

Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]


class Section(BaseModel):
    """A table of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _only_switches_take_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        """`keep_raw_days = false` would otherwise mean 0 days."""
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("is not a switch: give it a value, or leave it out")
        return value


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`. No name but localhost is trusted to be so."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint(Section):
    """A port that the node opens: loopback, or closed to all but listed peers."""

    host: str = "127.0.0.1"
    port: Port
    allow: tuple[IPvAnyNetwork, ...] = ()

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not self.allow and not is_loopback(self.host):
            raise ValueError(
                f"host {self.host!r} is not loopback, so allow must list the peers' addresses, "
                'such as allow = ["10.1.2.3", "10.1.4.0/24"]'
            )
        return self

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            cause = (error.strerror or "").partition(" (")[0]
            raise NodeError(
                f"cannot listen on {self.host}:{self.port} ({cause}): choose another host or port"
            ) from None

    def admits(self, peer: str) -> bool:
        """Whether the IP address `peer` may connect. Without a list, only loopback may."""
        address = ip_address(peer)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        if not self.allow:
            return address.is_loopback
        return any(address in network for network in self.allow)
