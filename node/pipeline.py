"""From a raw file to images. `biasrecon recon` and the service's workers both run this."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

import recon_core
from adapters.dicom.images import ImageSeries
from adapters.mrd.header import parse_header
from adapters.mrd.io.files import open_file, read_file_header
from adapters.mrd.limits import DEFAULT_LIMITS, Limits
from adapters.mrd.noise import NoiseStore
from adapters.mrd.reader import read_scan
from adapters.scan import Acquisition, Identity, Protocol, RefusedError, Scan, Scanner
from node.settings.intake import ScannerEntry
from node.settings.scanners import conventions_for
from recon_core.finishing import stacks_of
from recon_core.types import Adaptation, InputError, Method, Options, Provenance

COMPANION: Method = "sense"
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Reconstructed:
    """One series by one method, with what the audit keeps of it. Timings are in seconds."""

    images: ImageSeries
    adaptation: Adaptation
    provenance: Provenance
    mask: NDArray[np.bool_]
    timings: dict[str, float]


def describe_header(xml: bytes) -> tuple[Identity, Scanner, Protocol]:
    header = parse_header(xml)
    return header.identity, header.scanner, header.protocol


def describe_file(
    path: Path, limits: Limits = DEFAULT_LIMITS
) -> tuple[Identity, Scanner, Protocol]:
    """Whose scan a raw file is, even if its readouts are refused."""
    return describe_header(read_file_header(path, limits))


def open_scan(
    path: Path,
    *,
    scanners: Sequence[ScannerEntry] = (),
    limits: Limits = DEFAULT_LIMITS,
    noise_dir: Path | None = None,
    scratch_dir: Path | None = None,
    group: str | None = None,
    noise_file: Path | None = None,
) -> Scan:
    """Reads and checks a raw file. Raises RefusedError, or IncompleteError, with the cause.

    Args:
        noise_dir: Where noise measurements are kept, and looked for.
        scratch_dir: Where k-space that is too large for memory is assembled.
        group: Which scan of an HDF5 file that holds several.
        noise_file: A file with the noise measurement that the scan names.
    """
    store = NoiseStore(noise_dir)
    if noise_file:
        for raw in open_file(noise_file, limits):
            store.take_from(raw, parse_header(raw.xml), limits)
    return read_scan(
        open_file(path, limits),
        group=group,
        limits=limits,
        conventions=partial(conventions_for, scanners),
        store=store,
        scratch_dir=scratch_dir,
    )


def reconstruct_scan(
    scan: Scan,
    options: Options,
    companion: bool = True,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Iterator[Reconstructed]:
    """Each series by `options.method`, and with `companion` by SENSE as well.

    `progress` is called with the number of slices that all methods have just finished.
    It may raise RefusedError half way, so publish nothing before it has ended.
    """
    each = [options]
    if companion and options.method != COMPANION:
        each.append(replace(options, method=COMPANION, model=None))
    scale = None  # One for the whole scan, so that echoes can be compared by their values.
    started = perf_counter()
    first = 0
    for acquisition in _one_ahead(scan.acquisitions()):
        measurements = acquisition.measurements
        assembled = perf_counter()
        try:
            results = recon_core.reconstruct_each(measurements, each, progress, executor)
        except InputError as error:
            raise RefusedError(str(error)) from None
        shared = {"assembly": assembled - started, "reconstruction": perf_counter() - assembled}
        for index, stacks in enumerate(
            zip(*(stacks_of(measurements, r) for r in results), strict=True), first
        ):
            for stack, result in zip(stacks, results, strict=True):
                solved = perf_counter()
                stack = replace(stack, pixels=np.abs(stack.pixels), kind="magnitude")
                images = ImageSeries.of(scan, stack, index, acquisition.is_3d, result, scale)
                scale = scale or images.facts.scale
                timings = shared | {"framing": perf_counter() - solved}
                shared = dict.fromkeys(shared, 0.0)  # The first method is charged for all.
                yield Reconstructed(
                    images, result.adaptation, result.provenance, acquisition.mask, timings
                )
        first += len(measurements.layouts)
        started = perf_counter()


def _one_ahead(series: Iterator[Acquisition]) -> Iterator[Acquisition]:
    """Assembles each series while the one before it is in use."""
    with ThreadPoolExecutor(1, "assembly") as assembler:
        current = next(series, None)
        while current is not None:
            following = assembler.submit(next, series, None)
            yield current
            current = following.result()
