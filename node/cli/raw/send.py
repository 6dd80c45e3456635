"""`biasrecon send`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from adapters.mrd.io import client
from adapters.mrd.io.files import open_file
from adapters.mrd.limits import Limits
from adapters.tls import Certificates
from node.cli.raw import Group, RawFile
from node.cli.terminal import progress_bar
from node.errors import NodeError
from node.text import printable


def send(
    file: RawFile,
    host: Annotated[str, typer.Option(help="The node's address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its MRD port.")] = 9002,
    group: Group = None,
    ca: Annotated[Path | None, typer.Option(help="Use TLS, and trust this authority.")] = None,
    certificate: Annotated[Path | None, typer.Option(help="Show this TLS certificate.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
) -> None:
    """Stream an MRD file to a node, as a scanner does, and wait for its receipt."""
    tls = Certificates(ca, certificate, key).client_context() if ca or certificate else None
    raws = [raw for raw in open_file(file, Limits()) if group in (None, raw.name)]
    if not raws:
        raise NodeError(f"the file has no group {group!r}")
    for raw in raws:
        with progress_bar(transient=True) as bar:
            advance = partial(bar.advance, bar.add_task("Sending", total=len(raw.heads)))
            reply = client.send(raw, host, port, advance, tls)
        for text in reply.texts:
            if "ERROR" not in text:
                print(printable(text))
        if reply.images:
            print(f"{len(reply.images)} images came back")
        if reply.errors:
            raise NodeError(printable("; ".join(reply.errors)))
