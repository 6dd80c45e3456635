"""The phase between EPI's forward and reversed readouts, from navigators or from the images.

A phase is an offset at the centre of the view and a slope per pixel.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from adapters.mrd.plan.echo_trains import fit_phase, phase_ramp
from adapters.mrd.plan.planes import Plane, covariance_of, first_plane, projections, strongest_coils
from adapters.mrd.plan.source import Floats, Source
from adapters.mrd.readouts import Rows, group_by
from adapters.scan import RefusedError
from recon_core.physics.fourier import to_image
from recon_core.types import Mask

# The search covers echoes that lie up to so many samples apart.
_MAX_DELAY, _DELAY_STEP, _OFFSETS = 8, 0.125, 32
# How far an image may move the navigators' phase, in radians anywhere in the view.
_MAX_REFINEMENT = 0.8


def odd_even_phases(source: Source, reverse: Mask) -> tuple[Floats, list[str]]:
    """The phase to take from each readout, [readouts, 2], with any note.

    `source` has regridded readouts, and `reverse` says which were measured backwards.
    """
    slices, phases, notes = source.counters["slice"], np.zeros((len(reverse), 2)), []
    navigators = dict(group_by(source.navigators, slices)) if len(source.navigators) else {}
    halves = np.where(reverse, -0.5, 0.5)[:, None]
    for scan in (source.reference, source.rows):
        if not reverse[scan].any():
            continue
        for key, rows in group_by(scan, slices):
            if sets := _navigator_sets(navigators.get(key, rows[:0]), reverse):
                fits = np.array([_from_navigators(source, each, reverse) for each in sets])
                latest = np.searchsorted([each[0] for each in sets], rows) - 1
                phases[rows] = halves[rows] * fits[latest.clip(0)]
            plane = _corrected_plane(source, rows, phases)
            if sets:
                phases[rows] += halves[rows] * _refinement(plane, reverse)
                continue
            reference = source.reference[slices[source.reference] == key]
            if plane.is_full:
                phases[rows] = halves[rows] * _from_compactness(plane, reverse)
            elif scan is source.rows and len(reference):
                guide = _corrected_plane(source, reference, phases)
                phases[rows] = halves[rows] * _from_reference(plane, reverse, guide)
            else:
                raise RefusedError(
                    "accelerated EPI needs navigators or a separate reference scan, "
                    "or its ghost cannot be told from its aliasing"
                )
            notes.append("without navigators, the ghost correction came from the images")
    return phases, notes


def _navigator_sets(navigators: Rows, reverse: Mask) -> list[Rows]:
    """One slice's navigators, split where other readouts come between them."""
    sets = np.split(navigators, np.flatnonzero(np.diff(navigators) > 1) + 1)
    return [each for each in sets if reverse[each].any() and not reverse[each].all()]


def _from_navigators(source: Source, rows: Rows, reverse: Mask) -> Floats:
    """The outer two of three are averaged, which cancels the phase of off-resonance."""
    found = projections(source, rows)
    forward, backward = (found[reverse[rows] == side].mean(0) for side in (False, True))
    return fit_phase((forward * backward.conj()).sum(0))


def _refinement(plane: Plane, reverse: Mask) -> Floats:
    """Eddy currents build up along the train, so the navigators at its start are a little off."""
    phase = _from_compactness(plane, reverse) if plane.is_full else np.zeros(2)
    largest = abs(phase[0]) + abs(phase[1]) * plane.projections.shape[2] / 2
    return phase if largest < _MAX_REFINEMENT else np.zeros(2)


def _from_compactness(plane: Plane, reverse: Mask) -> Floats:
    """The phase that gives a fully sampled image the least sum: a ghost spreads its energy."""
    forward, backward = (to_image(half.projections, 0) for half in _halves(plane, reverse))
    power = (np.abs(forward) ** 2 + np.abs(backward) ** 2).sum(1)
    cross, (height, width) = 2 * (forward * backward.conj()).sum(1), power.shape
    to_phase = np.array([1, 2 * np.pi / width])  # from an offset and a delay in samples

    def image(turns: NDArray[np.complexfloating]) -> Floats:
        return np.sqrt(np.abs(power + (cross * turns).real))

    def cost(point: Floats) -> float:
        return image(phase_ramp(-point * to_phase, width)).sum()

    # Each column's cost at a few phases gives the cost of any straight line by look-up.
    offsets = 2 * np.pi * np.arange(_OFFSETS) / _OFFSETS
    table = np.array([image(np.exp(-1j * offset)).sum(0) for offset in offsets])
    delays, columns = np.arange(-_MAX_DELAY, _MAX_DELAY, _DELAY_STEP), np.arange(width)
    steps = np.rint(np.outer(delays, columns - width // 2) * _OFFSETS / width).astype(int)
    costs = table[(np.arange(_OFFSETS)[:, None, None] + steps) % _OFFSETS, columns].sum(2)
    offset, delay = divmod(int(costs.argmin()), len(delays))
    simplex = np.array([offsets[offset], delays[delay]]) + np.array([[0, 0], [0.1, 0], [0, 0.1]])
    options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": np.inf}
    best = optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options).x

    # In a single shot, half a turn more swaps the object with its ghost and is just as compact.
    swapped = best + np.array([np.pi, 0])
    if cost(swapped) < 1.01 * cost(best):
        profile = image(phase_ramp(-best * to_phase, width)).sum(1)
        if profile @ np.cos(2 * np.pi * (np.arange(height) - height // 2) / height) < 0:
            best = swapped
    return np.array([np.angle(np.exp(1j * best[0])), best[1]]) * to_phase


def _from_reference(plane: Plane, reverse: Mask, guide: Plane) -> Floats:
    """The phase at which neighbouring lines best obey the relations between the guide's."""
    mixing, step = strongest_coils([guide]), plane.step
    forward, backward = (half.patches(mixing, step) for half in _halves(plane, reverse))
    weighted = np.linalg.solve(covariance_of(guide.patches(mixing, step)), backward)
    return fit_phase(-(forward * weighted.conj()).sum((1, 2)))


def _halves(plane: Plane, reverse: Mask) -> list[Plane]:
    """With the forward lines alone, and with the reversed lines alone."""
    sides = (reverse[plane.rows, None, None] == side for side in (False, True))
    return [plane._replace(projections=plane.projections * chosen) for chosen in sides]


def _corrected_plane(source: Source, rows: Rows, phases: Floats) -> Plane:
    plane = first_plane(source, rows)
    ramps = phase_ramp(-phases[plane.rows, None], plane.projections.shape[2])
    return plane._replace(projections=plane.projections * ramps)
