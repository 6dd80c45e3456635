"""The core's calls: `adapt` once per series, `solve` per batch, and `reconstruct` for both."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon_core.methods import load_method
from recon_core.methods.base import Reconstructor
from recon_core.runtime import batching
from recon_core.runtime.batch import Batch
from recon_core.runtime.execution import batch_size, in_order, local_executor, local_workers
from recon_core.types import (
    Adaptation,
    ComplexArray,
    InputError,
    Measurements,
    Method,
    Options,
    Provenance,
    Result,
    SetupError,
)

BATCHES_IN_FLIGHT = 64  # on a caller's executor, whose size is unknown


class _Order(NamedTuple):
    """What a worker needs to solve a series by one method."""

    options: Options
    model_sha256: str | None
    adaptation: Adaptation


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
    return reconstruct_each(series, [options], progress, executor)[0]


def reconstruct_each(
    series: Measurements,
    options: Sequence[Options],
    progress: Callable[[int], object] | None = None,
    executor: Executor | None = None,
) -> list[Result]:
    """As `reconstruct`, by several methods on one device. They share each slice's coil maps."""
    if len({each.device for each in options}) != 1:
        raise InputError("give one or more methods, all with the same device")
    methods = list(map(load_method, options))
    device, provenances = methods[0].device, [method.provenance for method in methods]
    runs = batching.runs(series)
    adaptations = [_adapt(method, series, runs) for method in methods]

    slices, coils, lines, samples = series.kspace.shape
    images = [np.zeros((slices, lines, samples), np.complex64) for _ in methods]
    parts = list(batching.batches(runs, batch_size(device, coils, lines * samples)))
    report = progress or (lambda _: None)
    report(slices - sum(map(len, parts)))
    hashes = (provenance.model_sha256 for provenance in provenances)
    task = partial(_solve_batch, list(map(_Order, options, hashes, adaptations)))
    window = BATCHES_IN_FLIGHT if executor else 2 * local_workers(device)
    with nullcontext(executor) if executor else local_executor(device, len(parts)) as running:
        jobs = (partial(running.submit, task, series[p.start : p.stop], p) for p in parts)
        for part, solved in zip(parts, in_order(jobs, window), strict=True):
            for image, some in zip(images, solved, strict=True):
                image[part.start : part.stop] = some
            report(len(part))
    return list(map(Result, images, adaptations, provenances))


def adapt(series: Measurements, options: Options) -> Adaptation:
    """Find the noise level, δ and γ of a series."""
    return _adapt(load_method(options), series, batching.runs(series))


def solve(
    batch: Measurements, adaptation: Adaptation, options: Options, first: int = 0
) -> ComplexArray:
    """The images of any slices of a series. `first` is the place of the first, which seeds it."""
    runs = batching.runs(batch)
    image = np.zeros((len(batch), *batch.kspace.shape[2:]), np.complex64)
    method = load_method(options)
    for run in runs:
        indices = range(first + run.start, first + run.stop)
        part = slice(run.start, run.stop)
        slices = Batch(batch[part], indices, method.device)
        image[part] = _solve_within_memory(method, adaptation, slices)
    return image


def warm_up(options: Options) -> Provenance:
    """Load the method, its model and its kernels, so that the first scan does not wait for them."""
    method = load_method(options)
    method.warm_up()
    return method.provenance


@torch.no_grad()
def _adapt(reconstructor: Reconstructor, series: Measurements, runs: list[range]) -> Adaptation:
    if not runs:
        return Adaptation(noise_level=0.0)
    return reconstructor.adapt(batching.probe(series, runs), sum(map(len, runs)))


def _solve_batch(orders: list[_Order], slices: Measurements, indices: range) -> list[ComplexArray]:
    """A pure function, so that any executor on any machine may run it."""
    methods = [load_method(order.options) for order in orders]
    batch, images = Batch(slices, indices, methods[0].device), []
    for method, order in zip(methods, orders, strict=True):
        if (found := method.provenance.model_sha256) != order.model_sha256:
            raise SetupError(
                f"a worker has other weights: SHA-256 {found}, not {order.model_sha256}"
            )
        images.append(_solve_within_memory(method, order.adaptation, batch))
    return images


@torch.no_grad()
def _solve_within_memory(
    method: Reconstructor, adaptation: Adaptation, batch: Batch
) -> ComplexArray:
    """Solve the batch, in halves if it does not fit on the device."""
    try:
        image = method.solve(batch, adaptation).numpy(force=True)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    else:
        if not np.isfinite(image).all():
            first = batch.indices.start
            raise InputError(f"the reconstruction from slice {first} on is not finite")
        return image
    batch.forget()
    halves = (slice(len(batch) // 2), slice(len(batch) // 2, None))
    return np.concatenate([_solve_within_memory(method, adaptation, batch[h]) for h in halves])
