"""A port that the node opens: loopback, or closed to all but listed peers."""

import socket
from ipaddress import IPv6Address, ip_address
from typing import Self

from pydantic import IPvAnyNetwork, model_validator

from node.errors import NodeError
from node.settings.base import Port, Section


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`. No name but localhost is trusted to be so."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint(Section):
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
