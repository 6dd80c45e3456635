"""From the scanner's close message to the last image in Orthanc, beside one library call.

Run from the repository's root: python -m benchmarks.latency

The node runs with its defaults, so it also makes and sends the SENSE series. Its time ends when
Orthanc has answered the last C-STORE. The target is 1.25 × the library call + 1 s.
"""

import socket
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

import recon_core
from adapters.mrd.compose import compose
from adapters.scan import Identity
from node.audit.columns import now
from recon_core.simulation import head_kspace, masks
from recon_core.types import ComplexArray
from tests.node.running import HOST, Site, eventually
from tests.node.scans import stream_of
from tests.peers import Orthanc

REPEATS = 3
SIZES = (1, 8, 96), (16, 8, 256), (16, 16, 320)


def through_the_node(site: Site, kspace: ComplexArray) -> float:
    stream = stream_of(compose(kspace, identity=Identity(str(time.time_ns()), "Bench^Mark")))
    with socket.create_connection((HOST, site.port)) as connection:
        connection.sendall(stream[:-2])
        time.sleep(0.5)  # A scanner measures more slowly than the node writes.
        start = site.log.stat().st_size
        closed = now()
        connection.sendall(stream[-2:])
        eventually(lambda: b"is delivered" in site.log.read_bytes()[start:], 900)
    record = site.record(max(site.states()))
    times: list[datetime] = [s["deliveries"][0]["delivered_at"] for s in record["series"]]
    return (max(times) - closed).total_seconds()


def library_call(kspace: ComplexArray) -> float:
    started = time.perf_counter()
    recon_core.reconstruct(kspace)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Orthanc(scratch) as pacs:
        site = Site(Path(scratch) / "site", pacs, reconstruction=None)
        with site.served():
            eventually(lambda: "worker is ready" in site.log.read_text())
            recon_core.warm_up(recon_core.Options())
            print(f"slices coils size  library   node  target  (medians of {REPEATS}, in s)")
            for slices, coils, size in SIZES:
                mask = masks.uniform_lines(size, 4, masks.calibration_lines(size, 4))
                kspace = head_kspace(slices, coils, (size, size), 0.01) * mask[:, None]
                runs = [
                    (library_call(kspace), through_the_node(site, kspace)) for _ in range(REPEATS)
                ]
                library, node = map(statistics.median, zip(*runs, strict=True))
                target = 1.25 * library + 1
                print(f"{slices:6} {coils:5} {size:4} {library:8.2f} {node:6.2f} {target:7.2f}")


if __name__ == "__main__":
    main()
