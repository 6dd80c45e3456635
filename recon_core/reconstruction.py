"""The core's calls: `adapt` once per series, `solve` per batch, and `reconstruct` for both."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon_core import batching
from recon_core.execution import batch_size, in_order, local_executor
from recon_core.methods import load_method
from recon_core.methods.base import Reconstructor
from recon_core.types import (
    Adaptation,
    ComplexArray,
    InputError,
    Measurements,
    Method,
    Options,
    Provenance,
    Result,
)

BATCHES_IN_FLIGHT = 64


def reconstruct(
    kspace: Measurements | Tensor | ArrayLike,
    method: Method = "biasrecon",
    *,
    fpc: bool = True,
    rpa: bool = True,
    model: Path | str | None = None,
    device: str | None = None,
    seed: int = 0,
    progress: Callable[[int], object] | None = None,
    executor: Executor | None = None,
) -> Result:
    """Reconstruct one series.

    Args:
        kspace: Complex [slices, coils, phase_encode, readout], centred, zero where not sampled.
            `Measurements` adds a noise covariance or a separate reference scan.
        method, fpc, rpa, model, device, seed: See `Options`.
        progress: Is called with the number of slices that have just been finished.
        executor: Solves the batches, in place of this process's cores or GPU.

    Raises:
        InputError: For data or options that cannot be used. The message names the cause.
    """
    if isinstance(kspace, Tensor):
        kspace = kspace.numpy(force=True)
    series = kspace if isinstance(kspace, Measurements) else Measurements(np.asarray(kspace))
    options = Options(method, fpc, rpa, Path(model) if model else None, device, seed)
    reconstructor = load_method(options)
    provenance = reconstructor.provenance
    runs = batching.runs(series)
    adaptation = _adapt(reconstructor, series, runs)

    slices, coils, lines, samples = series.kspace.shape
    image = np.zeros((slices, lines, samples), np.complex64)
    parts = list(batching.batches(runs, batch_size(reconstructor.device, coils, lines * samples)))
    report = progress or (lambda _: None)
    report(slices - sum(map(len, parts)))
    task = partial(_solve_batch, options, provenance.model_sha256, adaptation)
    pool = nullcontext(executor) if executor else local_executor(reconstructor.device, len(parts))
    with pool as running:
        jobs = (partial(running.submit, task, series[p.start : p.stop], p) for p in parts)
        for part, solved in zip(parts, in_order(jobs, BATCHES_IN_FLIGHT), strict=True):
            image[part.start : part.stop] = solved
            report(len(part))
    return Result(image, adaptation, provenance)


def adapt(series: Measurements, options: Options) -> Adaptation:
    """Find the noise level, δ and γ of a series."""
    return _adapt(load_method(options), series, batching.runs(series))


def solve(
    batch: Measurements, adaptation: Adaptation, options: Options, first: int = 0
) -> ComplexArray:
    """The images of any slices of a series. `first` is the place of the first, which seeds it."""
    runs = batching.runs(batch)
    image = np.zeros((len(batch), *batch.kspace.shape[2:]), np.complex64)
    reconstructor = load_method(options)
    for run in runs:
        indices = range(first + run.start, first + run.stop)
        part = slice(run.start, run.stop)
        image[part] = _solve_within_memory(reconstructor, adaptation, batch[part], indices)
    return image


def warm_up(options: Options) -> Provenance:
    """Load the method and its model, so that the first scan does not wait for them."""
    return load_method(options).provenance


@torch.no_grad()
def _adapt(reconstructor: Reconstructor, series: Measurements, runs: list[range]) -> Adaptation:
    if not runs:
        return Adaptation(noise_level=0.0)
    return reconstructor.adapt(batching.probe(series, runs), sum(map(len, runs)))


def _solve_batch(
    options: Options,
    model_sha256: str | None,
    adaptation: Adaptation,
    batch: Measurements,
    indices: range,
) -> ComplexArray:
    """A pure function, so that any executor on any machine may run it."""
    reconstructor = load_method(options)
    found = reconstructor.provenance.model_sha256
    if found != model_sha256:
        raise InputError(f"a worker has other weights: SHA-256 {found}, not {model_sha256}")
    return _solve_within_memory(reconstructor, adaptation, batch, indices)


@torch.no_grad()
def _solve_within_memory(
    reconstructor: Reconstructor, adaptation: Adaptation, batch: Measurements, indices: range
) -> ComplexArray:
    """Solve the batch, in halves if it does not fit on the device."""
    try:
        image = reconstructor.solve(batch, adaptation, indices).numpy(force=True)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    else:
        if not np.isfinite(image).all():
            raise InputError(f"the reconstruction from slice {indices.start} on is not finite")
        return image
    halves = (slice(len(batch) // 2), slice(len(batch) // 2, None))
    return np.concatenate(
        [_solve_within_memory(reconstructor, adaptation, batch[h], indices[h]) for h in halves]
    )
