"""Phase-correction echoes: readouts without phase encoding, which show each echo's own phase."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.io.raw import Readouts
from adapters.mrd.plan.source import Floats, Source
from adapters.mrd.readouts import LINE, REVERSE, Heads, Rows, group_by, has
from recon_core.physics.fourier import to_image, to_kspace
from recon_core.types import ComplexArray

# Two projections that agree less than this, once their phases are aligned, are mostly noise.
_MIN_COHERENCE = 0.7


def fit_phase(product: NDArray[np.complexfloating]) -> Floats:
    """The offset at the centre and the slope per pixel of a profile's phase, without unwrapping."""
    slope = np.angle(np.vdot(product[:-1], product[1:]))
    # Neighbours find the slope whatever its size. Pixels farther apart then find it exactly.
    lag = max(1, len(product) // 8)
    flat = product * phase_ramp(np.array([0, -slope]), len(product))
    slope += np.angle(np.vdot(flat[:-lag], flat[lag:])) / lag
    offset = np.angle(product @ phase_ramp(np.array([0, -slope]), len(product)))
    return np.array([offset, slope])


def phase_ramp(phases: Floats, size: int) -> ComplexArray:
    """[..., size] from offsets and slopes [..., 2]."""
    angles = phases[..., :1] + phases[..., 1:] * (np.arange(size) - size // 2)
    return np.exp(1j * angles).astype(np.complex64)


@dataclass(frozen=True)
class _Rephased:
    """Readouts less the offset and slope that `phases` gives each."""

    heads: Heads
    original: Readouts
    phases: Floats

    def samples(self, rows: Rows) -> ComplexArray:
        data = self.original.samples(rows)
        if not self.phases[rows].any():
            return data
        ramps = phase_ramp(-self.phases[rows], data.shape[2])
        return to_kspace(to_image(data, 2) * ramps[:, None], 2)


def align_echoes(source: Source) -> Source:
    """Gives each echo of a turbo spin echo's train the phase of the one that fills the centre.

    The segment counter numbers the echoes, in image lines and in phase-correction echoes alike.
    """
    if not len(source.navigators):
        return source
    heads, counters = source.raw.heads, source.counters
    keys = (counters["slice"], counters["contrast"])
    trains = dict(group_by(source.navigators, *keys))
    phases = np.zeros((len(heads), 2))
    for key, rows in group_by(source.rows, *keys):
        train = trains.get(key)
        if train is None or not _describes(heads, train, rows) or source.has_zero_samples:
            continue
        projections = {
            segment: to_image(source.raw.samples(own[:1])[0].astype(complex), 1)
            for (segment,), own in group_by(train, counters["segment"])
        }
        distance = np.abs(counters[LINE][rows].astype(int) - source.encoding.centre(LINE))
        central = projections[counters["segment"][rows[distance.argmin()]]]
        for (segment,), own in group_by(rows, counters["segment"]):
            if projections[segment] is not central:
                phases[own] = _phase_between(projections[segment], central)
    if not phases.any():
        return source.noting(f"{len(source.navigators)} phase-correction readouts were skipped")
    note = "each echo's phase was aligned by the phase-correction echoes"
    return source.noting(note, raw=_Rephased(heads, source.raw, phases))


def _describes(heads: Heads, train: Rows, rows: Rows) -> bool:
    both, segments = heads[np.concatenate([train, rows])], heads["idx"]["segment"]
    return bool(
        not np.ptp(both["number_of_samples"])
        and not np.ptp(both["active_channels"])
        and not has(both["flags"], REVERSE).any()
        and np.ptp(segments[rows])
        and np.isin(segments[rows], segments[train]).all()
    )


def _phase_between(echo: NDArray[np.complex128], central: NDArray[np.complex128]) -> Floats:
    with np.errstate(all="ignore"):
        product = (echo * central.conj()).sum(0)
        phase = fit_phase(product)
        aligned = (product @ phase_ramp(-phase, len(product))).real
        is_coherent = aligned > _MIN_COHERENCE * np.linalg.norm(echo) * np.linalg.norm(central)
    return phase if is_coherent else np.zeros(2)
