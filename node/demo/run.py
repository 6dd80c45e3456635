"""A simulated scanner, a node and a PACS, joined as they would be in a hospital."""

import socket
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path

from adapters.mrd.compose import compose
from adapters.mrd.io.client import send
from adapters.pacs.embedded import EmbeddedPacs
from adapters.scan import Identity, Protocol, Scanner
from node.demo.picture import Score, draw_comparison
from node.errors import NodeError
from node.records.database import Database
from node.records.states import IN_PROGRESS, State
from node.records.tables import Scan
from node.service import Service
from node.settings.file import Settings, load_settings
from recon_core.types import ComplexArray

ACCELERATION = 4
CONFIG_FILE, PICTURE_FILE, RAW_FILE = "biasrecon.toml", "before-after.png", "scan.h5"
_PATIENCE_SECONDS = 600
_CONFIG = """\
data_dir = "node"

[listener]
port = {listener}

[storage]
min_free_gb = 0.1

[dicom]
port = {reports}

[[destinations]]
name = "demo-pacs"
host = "{pacs.host}"
port = {pacs.port}
ae_title = "{pacs.ae_title}"
commitment = true
"""


def demo_settings(folder: Path) -> Settings:
    """A real node's variables must not lead the demo into that node's data, or to its PACS."""
    return load_settings(folder / CONFIG_FILE, prefix="BIASRECON_DEMO_")


def run_demo(folder: Path, tell: Callable[[str], None]) -> tuple[str, list[Score]]:
    """Fills the new folder `folder`. Returns the scan's id, and how close each image came."""
    with EmbeddedPacs(folder / "pacs") as pacs:
        config = _CONFIG.format(pacs=pacs, **free_ports("listener", "reports"))
        (folder / CONFIG_FILE).write_text(config)
        settings = demo_settings(folder)
        with Service(settings) as node:
            tell(f"Started a PACS on port {pacs.port} and a node on port {node.listener.port}")
            # Imported while the worker loads its own copy of torch.
            from recon_core.simulation import demo_kspace

            full = demo_kspace()
            slices, coils, lines, samples = full.shape
            measured = undersampled(full)
            raw = compose(
                measured,
                identity=Identity("DEMO-001", "Phantom^Head", date(1990, 1, 1), "O"),
                scanner=Scanner(station="SIMULATOR"),
                protocol=Protocol(name=f"head_r{ACCELERATION}"),
            )
            raw.save(folder / RAW_FILE)
            send(raw, settings.listener.host, node.listener.port)
            tell(
                f"Streamed a simulated head: {slices} slices of {lines} × {samples}, "
                f"{coils} coils, {ACCELERATION}× accelerated"
            )
            scan_id = node.spool.ids()[0]
            wait_for(node.database, scan_id, State.COMMITTED)
            tell("Reconstructed it; the PACS has stored the images and vouched for them")
    return scan_id, draw_comparison(full, measured, folder / "pacs", folder / PICTURE_FILE)


def undersampled(full: ComplexArray) -> ComplexArray:
    from recon_core.simulation import masks

    lines = full.shape[-2]
    centre = masks.calibration_lines(lines, ACCELERATION)
    return full * masks.uniform_lines(lines, ACCELERATION, centre)[:, None]


def free_ports(*names: str) -> dict[str, int]:
    servers = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
    ports = {name: server.getsockname()[1] for name, server in servers.items()}
    for server in servers.values():
        server.close()
    return ports


def wait_for(database: Database, scan_id: str, state: State) -> None:
    """Raises NodeError if the scan stops anywhere else."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        database.moved.clear()
        with database.read() as session:
            scan = session.get(Scan, scan_id)
        if scan and scan.state == state:
            return
        if scan and scan.state not in (*IN_PROGRESS, State.DELIVERING, State.DELIVERED):
            raise NodeError(f"a demo scan is {scan.state} and not {state}: {scan.error}")
        database.moved.wait(1)
    raise NodeError(f"a demo scan was not {state} within {_PATIENCE_SECONDS} s")
