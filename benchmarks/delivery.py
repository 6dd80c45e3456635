"""500 images of 256 × 256 to a PACS: the node's queue beside dcmtk's storescu.

Run from the repository's root: python -m benchmarks.delivery

The node's time runs from a queued series to its `delivered` row, so it includes checking each
file's hash and recording each status. storescu's includes its start. Each run sends new UIDs.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from threading import Event

from node.delivery.issuer import Issuer
from node.delivery.sender import Sender
from tests.images import make_files
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc, Server, Storescp, dcmtk

IMAGES, SIZE, REPEATS = 500, 256, 3


def node_seconds(folder: Path, pacs: Server) -> tuple[float, float]:
    """The time to issue the files, and the time to send them."""
    site = CourierSite(folder, pacs.address())
    scan = site.add(shape=(IMAGES // 2, SIZE, SIZE))
    [destination] = site.settings.destinations
    sender = Sender(site.settings, site.database, destination, Event(), lambda: None)
    start = time.perf_counter()
    Issuer(site.settings, site.database, lambda: None).step()
    issued = time.perf_counter()
    while sender.step():
        pass
    end = time.perf_counter()
    assert site.scan(scan).state == "delivered"
    return issued - start, end - issued


def storescu_seconds(folder: Path, pacs: Server) -> float:
    files = make_files(folder / "files", (IMAGES, SIZE, SIZE), source=folder.name).values()
    command = [dcmtk("storescu"), "-aec", pacs.ae_title, HOST, str(pacs.port), *files]
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})
    return time.perf_counter() - start


def main() -> None:
    for peer in (Orthanc, Storescp):
        runs = []
        with tempfile.TemporaryDirectory() as root, peer(root) as pacs:
            for _ in range(REPEATS):
                with tempfile.TemporaryDirectory(dir=root) as name:
                    runs.append(
                        (*node_seconds(Path(name), pacs), storescu_seconds(Path(name), pacs))
                    )
        issuing, ours, theirs = (IMAGES / statistics.median(c) for c in zip(*runs, strict=True))
        print(
            f"{peer.__name__}: node {ours:.0f} images/s, storescu {theirs:.0f} images/s, "
            f"ratio {ours / theirs:.2f}; files issued at {issuing:.0f} images/s"
        )


if __name__ == "__main__":
    main()
