"""Checking the header against the signal itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.encoding import Encoding
from adapters.mrd.grid import Grid, centre_sample, kept_samples
from adapters.mrd.raw import RawScan
from adapters.mrd.readouts import LINE, PARTITION, Rows
from adapters.scan import RefusedError

_BLOCK = 128
# How much stronger than the stated centre a peak must be to speak against it.
_CLEARLY = 4
_LEAST_TOLERANCE = 4


@dataclass(frozen=True)
class Echoes:
    """The power [rows, samples] of one image's readouts, summed over the coils."""

    heads: NDArray[np.void]
    power: NDArray[np.float64]


def measure_echoes(raw: RawScan, rows: Rows, encoding: Encoding) -> Echoes:
    """Of a 3D slab, only a cross through the centre is read."""
    counters = raw.heads["idx"][rows]
    if np.ptp(counters[PARTITION]):
        near = np.zeros(len(rows), bool)
        for name in (LINE, PARTITION):
            limit = encoding.limits.get(name)
            centre = (limit and limit.center) or int(np.median(counters[name]))
            distance = np.abs(counters[name].astype(np.int64) - centre)
            near |= distance <= distance.min() + 1
        rows = rows[near]
    blocks = (raw.samples(rows[start : start + _BLOCK]) for start in range(0, len(rows), _BLOCK))
    with np.errstate(all="ignore"):
        power = np.concatenate([np.square(np.abs(b), dtype=np.float64).sum(1) for b in blocks])
    if not np.isfinite(power).all():
        raise RefusedError("the raw data holds NaN or infinity")
    return Echoes(raw.heads[rows], power)


def check_not_spokes(echoes: Echoes) -> None:
    """Cartesian echoes fade away from the centre line. Spokes and spirals all cross the centre."""
    power = echoes.power[:, kept_samples(echoes.heads[0])]
    if not power.size:
        raise RefusedError("the readouts discard every one of their samples")
    peaks = power.max(1)
    sharp = peaks > 50 * np.median(power, axis=1)
    lines = len(np.unique(echoes.heads["idx"][LINE]))
    if lines >= 8 and sharp.mean() > 0.9 and np.percentile(peaks, 10) > 0.2 * peaks.max():
        raise RefusedError(
            "the scan is not Cartesian, whatever the header says: every line has an equally "
            "strong echo, as in a radial or spiral scan"
        )


def check_centre(echoes: Echoes, grid: Grid) -> None:
    """The signal must peak near the stated centre, and nearer still if half of k-space is short."""
    head, counters = echoes.heads[0], echoes.heads["idx"]
    kept, _ = grid.columns(head)
    power = echoes.power[:, kept]
    samples = np.arange(kept.start, kept.stop)
    _check_peak("sample", samples, power.max(0), centre_sample(head), grid.oversampled // 4)
    for name, counter, axis in (("line", LINE, grid.y), ("partition", PARTITION, grid.z)):
        tolerance = 0 if axis.is_lopsided else axis.size // 8
        centre = axis.size // 2 - axis.offset
        _check_peak(name, counters[counter].astype(np.intp), power.max(1), centre, tolerance)


def _check_peak(
    name: str, positions: NDArray[np.intp], power: NDArray[np.float64], centre: int, tolerance: int
) -> None:
    near = np.abs(positions - centre) <= max(tolerance, _LEAST_TOLERANCE)
    if near.any() and power.max() > _CLEARLY * power[near].max():
        raise RefusedError(
            f"the signal peaks at {name} {positions[power.argmax()]}, but the stated centre of "
            f"k-space is {name} {centre}: the centre or the counters are wrong"
        )
