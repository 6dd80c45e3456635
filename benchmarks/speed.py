"""BiasRecon through each interface, beside BART and sigpy, on the same data and cores.

python -m benchmarks.speed                       the usual sizes
python -m benchmarks.speed --sizes 320x32x320    slices × coils × side; this one needs 14 GB
python -m benchmarks.speed --sizes radial:8x8x256   or epi, diffusion, spiral

Scans are of a drawn head, accelerated 4×. The peers take each slice by itself, so they are timed on
the first few and scaled. Each is tried with one process on all cores and with one process per core,
and its better time counts. All interfaces but the library also make the SENSE series.

The other kinds are those of `benchmarks.kinds`, and diffusion has 13 volumes. Their library call
includes the planner. BART has none for EPI, and is given its lines without ramps or a ghost.
"""

import argparse
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import recon_core
from adapters.mrd.compose import compose
from adapters.mrd.io.raw import RawScan
from adapters.mrd.reader import read_scan
from adapters.scan import Identity
from benchmarks import scans
from benchmarks.bart import bart_version, run_bart, run_bart_off_grid
from node.records.columns import now
from recon_core.types import ComplexArray
from tests.node.running import HOST, Site, eventually
from tests.peers import Orthanc

SIZES = ("1x8x96", "1x8x256", "16x8x256", "16x16x320")
KIND_SIZES = ("epi:30x8x128", "diffusion:30x8x128", "radial:8x8x256", "spiral:8x8x256")
TRAJECTORIES = {"radial": scans.golden_spokes, "spiral": scans.spiral_arms}
CORES = len(os.sched_getaffinity(0))
DISTINCT_SLICES, NOISE = 4, 0.01
PROGRAM = Path(sys.executable).with_name("biasrecon")
Measure = tuple[float, float]  # seconds, and peak memory in MB


def simulate(
    slices: int, coils: int, side: int, acceleration: int = 4, noise: float = NOISE
) -> ComplexArray:
    from recon_core.simulation import head_kspace, masks

    mask = masks.uniform_lines(side, acceleration, masks.calibration_lines(side, 4))
    distinct = head_kspace(min(slices, DISTINCT_SLICES), coils, (side, side), noise) * mask[:, None]
    return distinct[np.arange(slices) % len(distinct)]


def simulate_kind(kind: str, slices: int, coils: int, side: int) -> RawScan:
    kspace = simulate(slices, coils, side, acceleration=1, noise=0)
    if kind == "epi":
        return scans.epi([kspace], NOISE, 2)
    if kind == "diffusion":
        return scans.diffusion(kspace, NOISE, np.full((side, side), 8e-4), 12)
    points = TRAJECTORIES[kind](side)
    return scans.off_grid(scans.samples_at(kspace, NOISE, points), points, side)


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def megabytes(field: str, process: int | str = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1000


def processes(count: int, threads: int) -> ProcessPoolExecutor:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def bart(kspace: ComplexArray) -> Measure:
    return run_bart(kspace)[1], resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000


def bart_off_grid(kind: str, kspace: ComplexArray) -> Measure:
    points = TRAJECTORIES[kind](side := kspace.shape[-1])
    _, seconds = run_bart_off_grid(scans.samples_at(kspace[None], NOISE, points)[0], points, side)
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000


def sigpy(kspace: ComplexArray) -> Measure:
    from sigpy.mri.app import EspiritCalib, L1WaveletRecon

    def run(data: ComplexArray) -> None:
        maps = EspiritCalib(data, 12, show_pbar=False).run()
        L1WaveletRecon(data, maps, 0.003, show_pbar=False).run()

    run(simulate(1, 2, 32)[0])  # compiles its kernels
    return timed(lambda: run(kspace)), megabytes("VmHWM")


def peer(run: Callable[[ComplexArray], Measure], kspace: ComplexArray) -> Measure:
    measures = []
    for count in {1, min(CORES, len(kspace))}:
        with processes(count, CORES // count) as pool:
            seconds, memory = zip(*pool.map(run, kspace[:count]), strict=True)
        measures.append((median(seconds) * len(kspace) / count, sum(memory)))
    return min(measures)


def library(size: tuple[int, ...], repeats: int) -> Measure:
    """Its memory is what the call needs beyond the k-space and the image."""
    kspace = simulate(*size)
    seconds, memory = warm(lambda: recon_core.reconstruct(kspace), repeats)
    return seconds, memory - kspace[:, 0].nbytes / 1e6


def planner_and_library(raw: RawScan, repeats: int) -> Measure:
    def run() -> None:
        for acquisition in read_scan([raw]).acquisitions():
            recon_core.reconstruct(acquisition.measurements)

    return warm(run, repeats)


def warm(job: Callable[[], object], repeats: int) -> Measure:
    """With the model loaded. The memory is what the job adds."""
    recon_core.reconstruct(simulate(1, 2, 32))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    seconds = median(timed(job) for _ in range(repeats))
    return seconds, megabytes("VmHWM") - before


def command(*arguments: object) -> Measure:
    started = time.perf_counter()
    process = subprocess.Popen([PROGRAM, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0.0
    while process.poll() is None:
        with suppress(IndexError):  # It has just ended, and has no memory left.
            peak = max(peak, megabytes("VmHWM", process.pid))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"error: biasrecon {arguments[0]} failed")
    return time.perf_counter() - started, peak


def recon(site: Site, raw: RawScan) -> Measure:
    with tempfile.TemporaryDirectory(dir=site.config.parent) as folder:
        return command("recon", raw.save(Path(folder, "scan.h5")), "-o", Path(folder, "out"))


def listener(site: Site, raw: RawScan) -> Measure:
    """From the scanner's close message to the last image in Orthanc."""
    path = raw.save(site.config.with_name("scan.mrd"))
    with socket.create_connection((HOST, site.port)) as connection, path.open("rb") as file:
        connection.sendfile(file, count=path.stat().st_size - 2)
        time.sleep(0.5)  # A scanner measures more slowly than the node writes.
        return until_delivered(site, lambda: connection.sendall(file.read()))


def watch_folder(site: Site, raw: RawScan) -> Measure:
    """From the file's arrival to the last image in Orthanc."""
    path = raw.save(site.config.with_name("scan.h5"))
    return until_delivered(
        site, lambda: path.rename(site.settings.watch.path / f"{time.time()}.h5")
    )


def until_delivered(site: Site, start: Callable[[], object]) -> Measure:
    offset, started = site.log.stat().st_size, now()
    start()
    eventually(lambda: b"is delivered" in site.log.read_bytes()[offset:], 3600)
    series = site.record(max(site.states()))["series"]
    times: list[datetime] = [each["deliveries"][0]["delivered_at"] for each in series]
    children = Path(f"/proc/{site.process.pid}/task").glob("*/children")
    members = [site.process.pid, *(pid for path in children for pid in path.read_text().split())]
    return (max(times) - started).total_seconds(), sum(megabytes("VmHWM", pid) for pid in members)


def measure(
    site: Site, size: tuple[int, ...], repeats: int, only: list[str]
) -> Iterator[tuple[str, Measure]]:
    first = np.broadcast_to(simulate(1, *size[1:]), (*size, size[-1]))
    for name, run in (("BART", bart), ("sigpy", sigpy)):
        if name in only:
            yield name, peer(run, first)
    with processes(1, CORES) as pool:
        yield "library", pool.submit(partial(library, size, repeats)).result()
    for interface in (recon, listener, watch_folder):
        if interface.__name__ in only:
            raws = (
                compose(first, identity=Identity(str(time.time_ns()), "Bench^Mark"))
                for _ in range(repeats)
            )
            seconds, memory = zip(*(interface(site, raw) for raw in raws), strict=True)
            yield interface.__name__, (median(seconds), max(memory))


def measure_kind(
    kind: str, site: Site, size: tuple[int, ...], repeats: int, only: list[str]
) -> Iterator[tuple[str, Measure]]:
    if "BART" in only and kind in TRAJECTORIES:
        yield "BART", peer(partial(bart_off_grid, kind), simulate(*size, acceleration=1, noise=0))
    elif "BART" in only and kind == "epi":
        yield "BART", peer(bart, simulate(*size, acceleration=2))
    raw = simulate_kind(kind, *size)
    with processes(1, CORES) as pool:
        yield "library", pool.submit(planner_and_library, raw, repeats).result()
    if "recon" in only:
        seconds, memory = zip(*(recon(site, raw) for _ in range(repeats)), strict=True)
        yield "recon", (median(seconds), max(memory))


def main() -> None:
    others = ["BART", "sigpy", "recon", "listener", "watch_folder"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", nargs="+", default=SIZES + KIND_SIZES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="*", default=others, choices=others, help="and the library")
    arguments = parser.parse_args()
    print(f"{CORES} cores, BART {bart_version()}, medians of {arguments.repeats}")
    print(f"biasrecon --help: {median(command('--help')[0] for _ in range(9)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch, Orthanc(scratch) as pacs:
        (exports := Path(scratch, "exports")).mkdir()
        site = Site(Path(scratch, "site"), pacs, reconstruction=None, watch={"path": exports})
        started = time.perf_counter()
        with site.served():
            eventually(lambda: "worker is ready" in site.log.read_text())
            print(
                f"biasrecon serve, until its worker is ready: {time.perf_counter() - started:.1f} s"
            )
            print(f"{'size':20}{'':14}{'seconds':>8}{'of BART':>9}{'of sigpy':>9}{'MB':>7}")
            for size in arguments.sizes:
                times: dict[str, float] = {}
                kind, _, counts = size.rpartition(":")
                shape = tuple(map(int, counts.split("x")))
                rows = partial(measure_kind, kind) if kind else measure
                for name, (seconds, memory) in rows(site, shape, arguments.repeats, arguments.only):
                    times[name] = seconds
                    ratios = "".join(
                        f"{seconds / times[other]:9.3f}" if other in times else " " * 9
                        for other in others[:2]
                    )
                    print(f"{size:20}{name:14}{seconds:8.2f}{ratios}{memory:7.0f}", flush=True)


if __name__ == "__main__":
    main()
