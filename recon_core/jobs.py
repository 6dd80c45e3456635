"""One job of a worker: a batch in, and its images by each method out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from recon_core.methods import load_method
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, combine
from recon_core.physics.preparation import prepare, prepare_without_maps
from recon_core.runtime.execution import torch_threads
from recon_core.types import (
    Adaptation,
    ComplexArray,
    InputError,
    Options,
    OutputGrid,
    Provenance,
    SetupError,
)

Solved = tuple[ComplexArray, NDArray[np.float32]]  # images and their χ²


class AdaptedMethod(NamedTuple):
    """What a worker needs to solve a scan by one method."""

    options: Options
    adaptation: Adaptation
    provenance: Provenance


def solve_batch(
    adapted: list[AdaptedMethod], grid: OutputGrid, threads: int, batch: Batch, wanted: range
) -> list[Solved]:
    """A pure function, so that any executor on any machine may run it.

    What does not fit on the device is solved in halves.
    """
    try:
        with torch_threads(threads), torch.no_grad():
            return list(_by_each_method(adapted, grid, batch, wanted))
    except torch.OutOfMemoryError:
        if len(wanted) == 1:
            raise
    halves = (wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :])
    first, second = (solve_batch(adapted, grid, threads, batch, half) for half in halves)
    return [
        (np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]]))
        for a, b in zip(first, second, strict=True)
    ]


def _by_each_method(
    adapted: list[AdaptedMethod], grid: OutputGrid, batch: Batch, wanted: range
) -> Iterator[Solved]:
    methods = [load_method(each.options) for each in adapted]
    margins = [method.neighbours if batch.key_frame else 0 for method in methods]
    batch, wanted = batch[_widened(wanted, max(margins))], _within(wanted, max(margins))
    preparations = [prepare if method.needs_maps else prepare_without_maps for method in methods]
    problems = {how: how(batch, methods[0].device) for how in set(preparations)}
    for method, each, how, margin in zip(methods, adapted, preparations, margins, strict=True):
        found, expected = method.provenance.model_sha256, each.provenance.model_sha256
        if found != expected:
            raise SetupError(f"a worker has other weights: SHA-256 {found}, not {expected}")
        problem = problems[how][_widened(wanted, margin)]
        kept = _widened(_within(wanted, margin), 0)
        bands = problem.encoding.bands
        coils, phase, chi_square = method.solve(problem, each.adaptation)
        image = combine(CoilImages(coils[kept], phase[kept]), problem.scale[kept], grid, bands)
        pixels = image.numpy(force=True)
        if not np.isfinite(pixels).all():
            raise InputError(f"the reconstruction from image {batch.indices[0]} on is not finite")
        if chi_square is None:
            chi_square = torch.full((len(problem),), torch.nan)
        yield pixels, chi_square[kept].numpy(force=True).repeat(bands)


def _widened(places: range, margin: int) -> slice:
    return slice(max(0, places.start - margin), places.stop + margin)


def _within(places: range, margin: int) -> range:
    """Where the places lie in what `_widened` cuts out."""
    start = min(places.start, margin)
    return range(start, start + len(places))
