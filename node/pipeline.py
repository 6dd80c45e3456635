"""From a raw file to images. `biasrecon recon` and the service's workers both run this."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

import recon_core
from adapters.dicom.images import ImageSeries
from adapters.dicom.names import DEFAULT_TEMPLATE
from adapters.mrd.header import Header, parse_header
from adapters.mrd.io.files import open_file, read_file_header
from adapters.mrd.limits import DEFAULT_LIMITS, Limits
from adapters.mrd.noise import NoiseStore
from adapters.mrd.prescan import PrescanStore
from adapters.mrd.reader import read_scan
from adapters.scan import (
    Acquisition,
    CheckedScan,
    Identity,
    Protocol,
    RefusedError,
    Scanner,
    Spokes,
)
from node.settings.delivery import Rule
from node.settings.intake import ScannerEntry
from node.settings.scanners import conventions_for, rule_of
from recon_core.finishing import finish
from recon_core.finishing.components import add_phase, take_magnitude
from recon_core.finishing.diffusion import measure_diffusion
from recon_core.finishing.distortion import mark_distorted, unwarp
from recon_core.finishing.flow import measure_flow
from recon_core.finishing.orientation import hang
from recon_core.finishing.shading import correct_by_n4, correct_by_prescan
from recon_core.types import (
    Adaptation,
    InputError,
    Measurements,
    Method,
    Options,
    Progress,
    Provenance,
    Result,
    SetupError,
    Stage,
)

COMPANION: Method = "sense"


@dataclass(frozen=True)
class Finishing:
    """Which series a scan gives beside its magnitudes, and what they are called.

    Attributes:
        companion_in_doubt: Makes the conventional series, even unasked, where the AI series may
            not leave the node.
        estimate_shading: Corrects the shading from the image itself, if there is no coil prescan.
    """

    phase: bool = False
    companion_in_doubt: bool = False
    series_name: str = DEFAULT_TEMPLATE
    estimate_shading: bool = False


DEFAULT_FINISHING = Finishing()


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
    rules: Sequence[Rule] = (),
    limits: Limits = DEFAULT_LIMITS,
    noise_dir: Path | None = None,
    scratch_dir: Path | None = None,
    group: str | None = None,
    noise_file: Path | None = None,
) -> CheckedScan:
    """Reads and checks a raw file. Raises RefusedError, or IncompleteError, with the cause.

    Args:
        noise_dir: Where noise measurements and coil prescans are kept, and looked for.
        scratch_dir: Where k-space that is too large for memory is assembled.
        group: Which scan of an HDF5 file that holds several.
        noise_file: A file with the noise measurement or the coil prescan that the scan names.
    """
    store, prescans = NoiseStore(noise_dir), PrescanStore(noise_dir and noise_dir / "prescans")
    if noise_file:
        for raw in open_file(noise_file, limits):
            header = parse_header(raw.xml)
            store.take_from(raw, header, limits)
            prescans.take_from(raw, header)

    def spokes(header: Header) -> Spokes | None:
        return rule_of(scanners, rules, header.scanner, header.protocol).spokes

    return read_scan(
        open_file(path, limits),
        group=group,
        limits=limits,
        conventions=partial(conventions_for, scanners),
        spokes=spokes,
        store=store,
        prescans=prescans,
        scratch_dir=scratch_dir,
    )


def reconstruct_scan(
    scan: CheckedScan,
    options: Options,
    companion: bool = True,
    executor: Executor | None = None,
    progress: Progress | None = None,
    finishing: Finishing = DEFAULT_FINISHING,
) -> Iterator[Reconstructed]:
    """Each series by `options.method`, and with `companion` by SENSE as well.

    `progress` is called with the number of slices that all methods have just finished.
    It may raise RefusedError half way, so publish nothing before it has ended.
    """
    conventional = replace(options, method=COMPANION, model=None)
    each = [options, conventional] if companion and options.method != COMPANION else [options]
    indices = count()
    scale = None  # One for the whole scan, so that echoes can be compared by their values.
    started = perf_counter()
    for acquisition in _one_ahead(scan.acquisitions()):
        measurements, assembled = acquisition.measurements, perf_counter()
        results = _reconstruct(measurements, each, progress, executor)
        if results[0].doubt and len(each) == 1 and finishing.companion_in_doubt:
            results += _reconstruct(measurements, [conventional], progress, executor)
        solved = perf_counter()
        finished = [
            finish(measurements, one, stages_for(scan, finishing, acquisition.is_3d, one))
            for one in results
        ]
        timings = {
            "assembly": assembled - started,
            "reconstruction": solved - assembled,
            "framing": perf_counter() - solved,
        }
        for stacks, index in zip(zip(*finished, strict=True), indices, strict=False):
            for stack, result in zip(stacks, results, strict=True):
                images = ImageSeries.of(
                    scan, stack, index, acquisition.is_3d, result, scale, finishing.series_name
                )
                if not stack.unit:
                    scale = scale or images.facts.scale
                yield Reconstructed(
                    images, result.adaptation, result.provenance, acquisition.mask, timings
                )
                timings = dict.fromkeys(timings, 0.0)  # The first series is charged for all.
        started = perf_counter()


def stages_for(scan: CheckedScan, finishing: Finishing, is_3d: bool, result: Result) -> list[Stage]:
    """What the complex images of every method go through, in order."""
    stages: list[Stage] = [measure_flow, measure_diffusion]
    if finishing.phase:
        stages.append(add_phase)
    stages.append(take_magnitude)
    if scan.prescan:  # Before the distortion is undone, which the prescan shares.
        stages.append(
            partial(correct_by_prescan, prescan=scan.prescan, method=result.provenance.method)
        )
    elif finishing.estimate_shading:
        stages.append(correct_by_n4)
    if scan.gradient_coil and scan.has_isocentre:
        position = scan.protocol.patient_position.upper()
        stages.append(
            partial(unwarp, coil=scan.gradient_coil, patient_position=position, is_3d=is_3d)
        )
    elif scan.gradient_coil:
        stages.append(mark_distorted)
    if scan.has_orientation:
        stages.append(hang)
    return stages


def warnings_of(images: ImageSeries) -> list[str]:
    """What a reader of the series should know, one line each."""
    facts, lines = images.facts, []
    if facts.ai_doubt:
        lines.append(f"series {images.name}: {facts.ai_doubt}")
    if poor := [frame.chi_square or 0 for frame in facts.frames if frame.fits_poorly]:
        lines.append(
            f"series {images.name}: {len(poor)} of {len(facts.frames)} images fit their data "
            f"poorly, as with motion (χ² up to {max(poor):.1f})"
        )
    return lines


def _reconstruct(
    measurements: Measurements,
    each: list[Options],
    progress: Progress | None,
    executor: Executor | None,
) -> list[Result]:
    try:
        return recon_core.reconstruct_each(measurements, each, progress, executor)
    except SetupError:
        raise
    except InputError as error:
        raise RefusedError(str(error)) from None


def _one_ahead(series: Iterator[Acquisition]) -> Iterator[Acquisition]:
    """Assembles each series while the one before it is in use."""
    with ThreadPoolExecutor(1, "assembly") as assembler:
        current = next(series, None)
        while current is not None:
            following = assembler.submit(next, series, None)
            yield current
            current = following.result()
