"""The phase between EPI's forward and reversed readouts, from navigators or from the images.

A phase is an offset at the centre of the view and a slope per pixel.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from adapters.mrd.plan.echo_trains import fit_phase, phase_ramp
from adapters.mrd.plan.source import Floats, Indices, Source
from adapters.mrd.readouts import LINE, PARTITION, Rows, by_image, group_by
from adapters.scan import RefusedError
from recon_core.physics.fourier import to_image
from recon_core.types import Mask

# The search covers echoes that lie up to so many samples apart.
_MAX_DELAY, _DELAY_STEP, _OFFSETS = 8, 0.125, 32
# How far an image may move the navigators' phase, in radians anywhere in the view.
_MAX_REFINEMENT = 0.8
_KERNEL_LINES, _KERNEL_COILS, _POOLED_COLUMNS, _REGULARISATION = 3, 8, 5, 1e-2


class _Plane(NamedTuple):
    """Lines that rise from 0, as projections [lines, coils, readout], and their directions."""

    lines: Indices
    projections: NDArray[np.complex128]
    reverse: Mask

    @property
    def is_full(self) -> bool:
        return len(self.lines) == self.lines[-1] + 1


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
            plane = _first_plane(source, rows, reverse, phases)
            if sets:
                phases[rows] += halves[rows] * _refinement(plane)
                continue
            reference = source.reference[slices[source.reference] == key]
            if plane.is_full:
                phases[rows] = halves[rows] * _from_compactness(plane)
            elif scan is source.rows and len(reference):
                guide = _first_plane(source, reference, reverse, phases)
                phases[rows] = halves[rows] * _from_reference(plane, guide)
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
    projections = _projections(source, rows)
    forward, backward = (projections[reverse[rows] == side].mean(0) for side in (False, True))
    return fit_phase((forward * backward.conj()).sum(0))


def _refinement(plane: _Plane) -> Floats:
    """Eddy currents build up along the train, so the navigators at its start are a little off."""
    phase = _from_compactness(plane) if plane.is_full else np.zeros(2)
    largest = abs(phase[0]) + abs(phase[1]) * plane.projections.shape[2] / 2
    return phase if largest < _MAX_REFINEMENT else np.zeros(2)


def _from_compactness(plane: _Plane) -> Floats:
    """The phase that gives a fully sampled image the least sum: a ghost spreads its energy."""
    forward, backward = (
        to_image(plane.projections * (plane.reverse == side)[:, None, None], 0)
        for side in (False, True)
    )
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


def _from_reference(plane: _Plane, guide: _Plane) -> Floats:
    """The phase at which neighbouring lines best obey the relations between the guide's.

    Each column's relations are the inverse covariance of a few lines in all coils, as in GRAPPA.
    """
    step = int(np.diff(plane.lines).min())
    coils = guide.projections.swapaxes(0, 1).reshape(guide.projections.shape[1], -1)
    mixing = np.linalg.eigh(coils @ coils.conj().T)[1][:, -_KERNEL_COILS:].conj().T

    def patches(of: _Plane, chosen: Mask) -> NDArray[np.complex128]:
        """[readout, lines × coils, places], with zeros for the lines that are not chosen."""
        wanted = of.lines[:, None] + step * np.arange(_KERNEL_LINES)
        places = np.searchsorted(of.lines, wanted[np.isin(wanted, of.lines).all(1)])
        if not len(places):
            raise RefusedError("the calibration scan has too few lines to correct the EPI ghost")
        values = (mixing @ of.projections * chosen[:, None, None])[places]
        return values.reshape(len(places), -1, values.shape[-1]).T

    known = patches(guide, np.ones(len(guide.lines), bool))
    covariance = ndimage.uniform_filter1d(known @ known.conj().mT, _POOLED_COLUMNS, axis=0)
    identity = np.eye(known.shape[1])
    covariance += _REGULARISATION * (np.abs(covariance[:, identity > 0]).mean() or 1) * identity
    forward, backward = patches(plane, ~plane.reverse), patches(plane, plane.reverse)
    return fit_phase(-(forward * np.linalg.solve(covariance, backward).conj()).sum((1, 2)))


def _first_plane(source: Source, rows: Rows, reverse: Mask, phases: Floats) -> _Plane:
    """The first image among `rows`, or its central partition, less the `phases` known so far."""
    rows = by_image(source.raw.heads, rows)[0]
    partitions = source.counters[PARTITION][rows].astype(int)
    central = partitions[np.abs(partitions - source.encoding.centre(PARTITION)).argmin()]
    rows = rows[partitions == central]
    lines, firsts = np.unique(source.counters[LINE][rows].astype(np.intp), return_index=True)
    rows, projections = rows[firsts], _projections(source, rows[firsts])
    projections *= phase_ramp(-phases[rows, None], projections.shape[2])
    return _Plane(lines - lines[0], projections / (np.linalg.norm(projections) or 1), reverse[rows])


def _projections(source: Source, rows: Rows) -> NDArray[np.complex128]:
    data = source.raw.samples(rows).astype(complex)
    if not np.isfinite(data).all():
        raise RefusedError("the raw data holds NaN or infinity")
    return to_image(data, 2)
