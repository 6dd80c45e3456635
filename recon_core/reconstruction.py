"""The core's calls: `adapt` learns about a scan, `solve` makes its images, `reconstruct` both."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon_core.jobs import AdaptedMethod, Solved, solve_batch
from recon_core.methods import load_method
from recon_core.runtime import batching
from recon_core.runtime.execution import (
    SizedCall,
    batch_size,
    run_in_order,
    threads_per_job,
    torch_threads,
)
from recon_core.runtime.reading import Reader, reader_for
from recon_core.simulation import head_kspace
from recon_core.simulation.masks import uniform_lines
from recon_core.types import (
    Adaptation,
    ComplexArray,
    Denoising,
    Extent,
    InputError,
    Measurements,
    Method,
    Options,
    OutputGrid,
    Progress,
    Provenance,
    Result,
)


def reconstruct(
    kspace: Measurements | Tensor | ArrayLike,
    method: Method = "biasrecon",
    *,
    fpc: bool = True,
    rpa: bool = True,
    model: Path | str | None = None,
    device: str | None = None,
    seed: int = 0,
    denoising: Denoising = "medium",
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> Result:
    """Reconstruct one scan.

    Args:
        kspace: Complex [slices, coils, phase_encode, readout], centred, zero where not sampled.
            An axis of frames, which are times or echoes, may come first. `Measurements` adds a
            noise covariance or a separate reference scan.
        method, fpc, rpa, model, device, seed, denoising: See `Options`.
        progress: Is called with the number of images that have just been finished.
        executor: Solves the batches, in place of this process's cores or GPU.

    Raises:
        InputError: For data or options that cannot be used. The message names the cause.

    Warns:
        UserWarning: With the result's `doubt`, if it has one.
    """
    if isinstance(kspace, Tensor):
        kspace = kspace.numpy(force=True)
    series = kspace if isinstance(kspace, Measurements) else Measurements(np.asarray(kspace))
    options = Options(method, fpc, rpa, Path(model) if model else None, device, seed, denoising)
    [result] = reconstruct_each(series, [options], progress, executor)
    if result.doubt:
        warnings.warn(result.doubt, stacklevel=2)
    return result


def reconstruct_each(
    series: Measurements,
    options: Sequence[Options],
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> list[Result]:
    """As `reconstruct`, by several methods on one device. They share each slice's coil maps."""
    if len({each.device for each in options}) != 1:
        raise InputError("give one or more methods, all with the same device")
    reader = reader_for(series)
    return _solve(reader, [(each, _adapt(reader, each)) for each in options], progress, executor)


def adapt(series: Measurements, options: Options) -> Adaptation:
    """Find the noise level, δ and γ of a scan."""
    return _adapt(reader_for(series), options)


def solve(
    batch: Measurements, adaptation: Adaptation, options: Options, first: int = 0
) -> ComplexArray:
    """The images of any slices of a scan. `first` is the place of the first, which seeds it."""
    return _solve(reader_for(batch, first), [(options, adaptation)], None, None)[0].image


def warm_up(options: Options) -> Provenance:
    """Load the method, its model and its kernels, so that the first scan does not wait for them."""
    method = load_method(options)
    if method.device.type == "cuda":  # Its libraries take seconds to start.
        kspace = head_kspace(1, 8, (96, 96), 0.01) * uniform_lines(96, 3, 16)[:, None]
        reconstruct_each(Measurements(kspace), [options])
    return method.provenance


@torch.no_grad()
def _adapt(reader: Reader, options: Options) -> Adaptation:
    method, runs = load_method(options), batching.runs(reader)
    if not runs:
        return Adaptation(noise_level=0.0)
    probe = reader.read(*batching.probe(reader, runs, method.neighbours))
    with torch_threads(1):  # On its small strips, threads mostly wait for each other.
        return method.adapt(probe, sum(run.images for run in runs))


def _solve(
    reader: Reader,
    adapted: list[tuple[Options, Adaptation]],
    progress: Progress | None,
    executor: Executor | None,
) -> list[Result]:
    methods = [load_method(options) for options, _ in adapted]
    chosen = [AdaptedMethod(*each, m.provenance) for each, m in zip(adapted, methods, strict=True)]
    device, neighbours = methods[0].device, max(method.neighbours for method in methods)
    size = batch_size(device, reader.coils, reader.pixels)
    windows = list(batching.windows(batching.runs(reader), size, neighbours))
    threads = threads_per_job(len(windows), reader.pixels)
    lines, samples = reader.shape
    grid = reader.measurements.grid or OutputGrid(Extent(lines, lines), Extent(samples, samples))
    shape = (reader.frames, reader.slices, reader.bands, grid.phase.pixels, grid.readout.pixels)
    images = np.zeros((len(chosen), *shape), np.complex64)
    chi_squares = np.full(images.shape[:4], np.nan, np.float32)

    def jobs() -> Iterator[SizedCall[list[Solved]]]:
        for wanted, read in windows:
            batch, first = reader.read(*read), wanted.frames.start - read.frames.start
            places = range(first, first + wanted.images)
            task = partial(solve_batch, chosen, grid, threads, batch, places)
            yield SizedCall(task, batch.nbytes + wanted.images * images[:, 0, 0].nbytes)

    report = progress or (lambda _: None)
    report(int((~reader.is_measured).sum()) * reader.bands)
    for (wanted, _), solved in zip(windows, run_in_order(jobs(), device, executor), strict=True):
        for number, (image, chi_square) in enumerate(solved):
            images[number][wanted.place] = image.reshape(len(wanted.frames), -1, *shape[2:])
            chi_squares[number][wanted.place] = chi_square.reshape(
                len(wanted.frames), -1, reader.bands
            )
        report(wanted.images * reader.bands)
    axes = (len(chosen), reader.frames, -1) if reader.has_frame_axis else (len(chosen), -1)
    images, chi_squares = images.reshape(*axes, *shape[3:]), chi_squares.reshape(axes)
    acceleration = reader.acceleration
    return [
        Result(image, adaptation, provenance, chi_square, method.doubt(adaptation, acceleration))
        for method, (_, adaptation, provenance), image, chi_square in zip(
            methods, chosen, images, chi_squares, strict=True
        )
    ]
