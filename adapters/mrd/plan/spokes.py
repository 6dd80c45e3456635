"""Radial readouts: their angles where none are stored, their errors, and the object's extent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from adapters.mrd.io.raw import Readouts
from adapters.mrd.plan.grid import centre_sample
from adapters.mrd.plan.source import Floats, Source
from adapters.mrd.readouts import LINE, Heads, Rows
from recon_core.physics.fourier import to_image
from recon_core.types import ComplexArray

_GOLDEN_DEG = {"golden": 111.24611797, "small-golden": 68.75388203}
_MAX_SPOKES, _UPSAMPLING, _MAX_DELAY, _CROSSING_REACH = 64, 32, 3, 8
# A correction must leave at most this share of the spokes' disagreement where they cross.
_MAX_REMAINING = 0.7
# The share of the signal that may lie outside the field that is solved for.
_MAX_OUTSIDE = 0.002


class GradientErrors(NamedTuple):
    """What eddy currents do to a spoke, as it depends on the spoke's direction.

    Attributes:
        delay: The symmetric matrix that takes its step to its displacement.
        phase: That of a spoke along x, and of one along y, in radians.
    """

    delay: Floats = np.zeros((2, 2))
    phase: Floats = np.zeros(2)

    def true_points(self, points: Floats) -> Floats:
        return points + (_steps(points) @ self.delay)[:, None]

    def phases(self, points: Floats) -> Floats:
        return _directions(points) @ self.phase


@dataclass(frozen=True)
class Rephased:
    """Readouts that each lose a phase."""

    heads: Heads
    original: Readouts
    phases: Floats

    def samples(self, rows: Rows) -> ComplexArray:
        turns = np.exp(-1j * self.phases[rows, None, None]).astype(np.complex64)
        return self.original.samples(rows) * turns


def ruled_points(source: Source, rows: Rows) -> Floats:
    """[rows, samples, 2] in cycles per pixel. Angles run from the readout to the phase axis."""
    head, counters = source.raw.heads[rows[0]], source.counters[rows]
    limit = source.encoding.limits.get(LINE)
    count = 1 + max(int(source.counters[LINE][source.rows].max()), limit.maximum if limit else 0)
    lines = counters[LINE].astype(float)
    if source.spokes in _GOLDEN_DEG:
        degrees = _GOLDEN_DEG[source.spokes] * (
            lines + count * counters["repetition"].astype(float)
        )
    else:
        degrees = (180 if source.spokes == "uniform-180" else 360) * lines / count
    radii = np.arange(head["number_of_samples"]) - centre_sample(head)
    radii = radii / (2 * np.abs(radii).max(initial=1))
    angles = np.radians(degrees)
    return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)[:, None]


def are_spokes(points: Floats) -> bool:
    """Whether the readouts are straight, evenly sampled, and run on past the centre."""
    if points.shape[1] < 8 * _MAX_DELAY or len(points) < 4:
        return False
    steps = np.diff(points, axis=1)
    length = np.linalg.norm(steps.mean(1), axis=1)
    nearest = np.linalg.norm(points, axis=2).argmin(1)
    is_inside = (nearest >= 3 * _MAX_DELAY) & (nearest < points.shape[1] - 3 * _MAX_DELAY)
    is_even = np.ptp(steps, axis=1).max(1) < 0.05 * length
    return bool(is_inside.all() and is_even.all())


def gradient_errors(points: Floats, data: ComplexArray) -> GradientErrors:
    """Those at which spokes agree best where they cross. `data` is [spokes, coils, samples].

    Off the centre a delay turns the phase too, so a phase must explain what no delay does.
    """
    points, data = points[:_MAX_SPOKES], data[:_MAX_SPOKES].astype(complex)
    count, steps, units = points.shape[1], _steps(points), _directions(points)
    first, second = np.nonzero(np.triu(np.abs(units @ units.T) < 0.7))
    if not len(first):
        return GradientErrors()
    first, second = (side[:: 1 + len(side) // 256] for side in (first, second))
    inverses = np.linalg.inv(np.stack([steps[first], -steps[second]], 2))
    coils = data.swapaxes(0, 1).reshape(data.shape[1], -1)
    data = np.linalg.eigh(coils @ coils.conj().T)[1][:, -4:].conj().T @ data
    # Spokes cross near the centre, so only that part is interpolated.
    start = np.median(np.linalg.norm(points, axis=2).argmin(1)) - _CROSSING_REACH
    places = start + np.arange(2 * _CROSSING_REACH * _UPSAMPLING) / _UPSAMPLING
    fine = np.tensordot(data, np.sinc(places - np.arange(count)[:, None]), 1)

    def value(spokes: Rows, samples: Floats) -> ComplexArray:
        place = np.clip((samples - start) * _UPSAMPLING, 0, fine.shape[2] - 2)
        index, share = place.astype(int), (place % 1)[:, None]
        return (1 - share) * fine[spokes, :, index] + share * fine[spokes, :, index + 1]

    turns = units[first] - units[second]
    to_phase = np.linalg.pinv(turns)

    def judge(entries: Floats, has_phase: bool) -> tuple[float, GradientErrors]:
        """The disagreement at a delay, and at the phase that suits it."""
        starts = points[:, 0] + steps @ (delay := _symmetric(entries))
        along = (inverses @ (starts[second] - starts[first])[..., None])[..., 0]
        one, other = value(first, along[:, 0]), value(second, along[:, 1])
        phase = has_phase * to_phase @ np.angle((one * other.conj()).sum(1))
        other = other * np.exp(1j * turns @ phase)[:, None]
        disagreement = np.linalg.norm(one - other) / (np.linalg.norm(one + other) or 1)
        return float(disagreement), GradientErrors(delay, phase)

    def search(has_phase: bool) -> tuple[float, GradientErrors]:
        def cost(entries: Floats) -> float:
            return judge(entries, has_phase)[0]

        even = (np.array([delay, delay, 0]) for delay in np.arange(-_MAX_DELAY, _MAX_DELAY, 0.1))
        simplex = min(even, key=cost) + 0.2 * np.eye(4, 3)
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": np.inf}
        found = optimize.minimize(cost, simplex[3], method="Nelder-Mead", options=options)
        return judge(found.x, has_phase)

    least, best = judge(np.zeros(3), has_phase=False)
    for remaining, errors in (search(has_phase=False), search(has_phase=True)):
        if remaining < _MAX_REMAINING * least and np.abs(errors.delay).max() <= _MAX_DELAY:
            least, best = remaining, errors
    return best


def object_width(points: Floats, data: ComplexArray) -> float:
    """In pixels about the centre. A spoke's transform is a projection of the object."""
    count = points.shape[1]
    resolved = (count - 1) / np.linalg.norm(points[0, -1] - points[0, 0])
    taper = np.cos(np.pi * np.linalg.norm(points, axis=2).clip(max=0.5))[:, None] ** 2
    profile = (np.abs(to_image(data * taper, 2)) ** 2).sum((0, 1))
    distances = np.abs(np.arange(count) - count // 2)
    order = np.argsort(distances)
    signal = np.cumsum((profile - np.percentile(profile, 10)).clip(0)[order])
    reach = distances[order][np.searchsorted(signal, (1 - _MAX_OUTSIDE) * signal[-1])]
    return float(resolved * min(1, 2.1 * reach / count))


def _steps(points: Floats) -> Floats:
    return (points[:, -1] - points[:, 0]) / (points.shape[1] - 1)


def _directions(points: Floats) -> Floats:
    steps = _steps(points)
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)


def _symmetric(entries: Floats) -> Floats:
    xx, yy, xy = entries
    return np.array([[xx, xy], [xy, yy]])
