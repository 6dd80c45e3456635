"""How fast raw data is read and spooled, and how much memory a large scan takes.

python -m benchmarks.intake            reading and spooling
python -m benchmarks.intake --large    `recon` of 256 × 256 × 176 with 32 coils; needs 7 GB of disk
python -m benchmarks.intake --idle     the processor time of a watch folder with 20,000 old files
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from adapters.mrd.header.writer import header_xml
from adapters.mrd.io.files import open_file
from adapters.mrd.io.raw import RawScan, Record, record_of
from adapters.mrd.limits import DEFAULT_LIMITS
from adapters.mrd.readouts import HEAD, LINE, PARTITION, Rows
from node.intake.watch import WatchFolder
from node.pipeline import open_scan
from node.records.spool import Spool
from node.settings.intake import Watch
from tests.adapters.mrd.phantoms import coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import encoding, space
from tests.node.intake.ports import connect, listening


class Block(RawScan):
    """A scan of a soft block, twofold accelerated and oversampled, made as it is read."""

    def __init__(self, size: int, partitions: int, slices: int, coils: int) -> None:
        profiles = (np.pad(picture((size,)), size // 2), picture((size,)), picture((partitions,)))
        self.x, self.y, self.z = (
            np.roll(coil_kspace(profile, coils), axis * coils // 4, 0) * coils**0.5
            for axis, profile in enumerate(profiles)
        )
        noise = np.random.default_rng(0).standard_normal((509, coils, 4 * size), np.float32)
        self.noise = 0.05 * noise.view(np.complex64)
        sampled = np.broadcast_to(lattice(size, 2, 24)[:, None, None], (size, partitions, slices))
        self.heads = heads = np.zeros(sampled.sum(), HEAD)
        heads["idx"][LINE], heads["idx"][PARTITION], heads["idx"]["slice"] = np.nonzero(sampled)
        heads["number_of_samples"], heads["center_sample"] = 2 * size, size
        heads["active_channels"] = coils
        heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = np.eye(3)
        heads["position"][:, 2] = 5 * heads["idx"]["slice"]
        spaces = (space((width, size, partitions)) for width in (2 * size, size))
        self.xml = header_xml({"encoding": encoding(*spaces, factor=(2, 1))})

    def records(self, rows: Rows) -> list[Record]:
        counters = self.heads["idx"][rows]
        weights = (self.y[:, counters[LINE]] * self.z[:, counters[PARTITION]]).T
        return list(map(record_of, weights[..., None] * self.x + self.noise[rows % 509]))


def read(path: Path) -> None:
    (raw,) = open_file(path, DEFAULT_LIMITS)
    for start in range(0, len(raw.heads), 64):
        raw.samples(np.arange(start, min(start + 64, len(raw.heads))))


def assemble(path: Path) -> None:
    for acquisition in open_scan(path, scratch_dir=path.parent).acquisitions():
        kspace = acquisition.measurements.kspace
        for image in np.ndindex(kspace.shape[:2]):
            kspace[image]


def spool(path: Path) -> None:
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
        listening(Spool(Path(folder))) as listener,
        connect(listener) as client,
        path.open("rb") as file,
    ):
        client.sendfile(file)
        assert b"Received" in client.recv(1024)


def report(name: str, path: Path, job: Callable[[Path], None]) -> None:
    clocks = []
    for _ in range(3):
        wall, processor = time.perf_counter(), time.process_time()
        job(path)
        clocks.append((time.perf_counter() - wall, time.process_time() - processor))
    rates = [path.stat().st_size / 1e6 / median(seconds) for seconds in zip(*clocks, strict=True)]
    print(f"  {name:<34}{rates[0]:6.0f} MB/s{rates[1]:8.0f} MB per processor second")


def rates(folder: Path) -> None:
    for size, slices, coils in ((128, 200, 4), (320, 24, 16)):
        raw = Block(size, 1, slices, coils)
        stream, hdf5 = raw.save(folder / "scan.mrd"), raw.save(folder / "scan.h5")
        print(f"{slices} slices of {size}² with {coils} coils, {stream.stat().st_size >> 20} MiB")
        for kind, path in (("HDF5", hdf5), ("stream", stream)):
            show = partial(report, path=path)
            show(f"read {kind}", job=read)
            show(f"read, check and assemble {kind}", job=assemble)
        report("listener, up to its receipt", stream, spool)


def memory(folder: Path, options: list[str]) -> None:
    path = Block(256, 176, 1, 32).save(folder / "scan.h5")
    started = time.perf_counter()
    program = Path(sys.executable).with_name("biasrecon")
    subprocess.run([program, "recon", path, "-o", folder / "out", *options], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.perf_counter() - started
    print(f"{path.stat().st_size / 1e9:.1f} GB file: {seconds:.0f} s, ", end="")
    print(f"{usage.ru_utime + usage.ru_stime:.0f} processor seconds, ", end="")
    print(f"peak memory {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def idle(folder: Path, files: int = 20_000, seconds: float = 60) -> None:
    """The files are equal, so all but one are taken as known and nothing else has work."""
    for name, per_folder in (("in one folder", files), ("ten to a folder", 10)):
        root, data = folder / name / "export", folder / name / "data"
        for number in range(files):
            (subfolder := root / str(number // per_folder)).mkdir(parents=True, exist_ok=True)
            (subfolder / f"{number}.dat").write_bytes(b"an old scan")
        watch = WatchFolder(Watch(path=root), DEFAULT_LIMITS, Spool(data), data, set)
        watch.start()
        while len(list(data.glob("watched/*"))) <= files:
            time.sleep(3)
        time.sleep(5)
        started = time.process_time()
        time.sleep(seconds)
        share = (time.process_time() - started) / seconds
        watch.stop()
        print(f"{files} old files, {name}: {share:.2%} of a core")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="other options go to `recon`")
    parser.add_argument("--idle", action="store_true")
    chosen, for_recon = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.large:
            memory(Path(scratch), for_recon)
        else:
            (idle if chosen.idle else rates)(Path(scratch))
