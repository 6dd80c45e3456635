"""Checks a series, and cuts it into batches of slices that share one sampling mask."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from recon_core.physics.sampling import real_parts, sampling_mask
from recon_core.types import InputError, Measurements

MOST_PROBE_SLICES, SLICES_PER_PROBE = 3, 32


def check_shapes(series: Measurements) -> None:
    kspace, calibration, noise = series.kspace, series.calibration, series.noise
    if kspace.ndim != 4 or 0 in kspace.shape:
        raise InputError(
            f"k-space must be [slices, coils, phase_encode, readout], not {list(kspace.shape)}"
        )
    if not np.iscomplexobj(kspace):
        raise InputError(f"k-space must be complex, not {kspace.dtype}")
    slices, coils = kspace.shape[:2]
    if calibration is not None and (calibration.ndim, *calibration.shape[:2]) != (4, slices, coils):
        raise InputError(
            f"calibration data must be [{slices}, {coils}, lines, samples], "
            f"not {list(calibration.shape)}"
        )
    if noise is not None and noise.shape != (coils, coils):
        raise InputError(
            f"the noise covariance must be [{coils}, {coils}], not {list(noise.shape)}"
        )
    if noise is not None and not np.isfinite(noise).all():
        raise InputError("the noise covariance holds NaN or infinity")


def runs(series: Measurements) -> list[range]:
    """The runs of neighbouring slices that are sampled alike. Empty slices are in none."""
    check_shapes(series)
    groups = groupby(range(len(series)), lambda index: _pattern(series, index))
    found = [list(indices) for pattern, indices in groups if pattern is not None]
    return [range(run[0], run[-1] + 1) for run in found]


def batches(found: list[range], size: int) -> Iterator[range]:
    for run in found:
        for start in range(0, len(run), size):
            yield run[start : start + size]


def probe(series: Measurements, found: list[range]) -> Measurements:
    """The few slices to adapt on: evenly spread over the longest, then most central, run."""
    run = max(found, key=lambda run: (len(run), -abs(run.start + run.stop - len(series))))
    count = min(1 + len(run) // SLICES_PER_PROBE, MOST_PROBE_SLICES)
    gap = max(1, len(run) // (count + 1))
    first = run.start + (len(run) - gap * (count - 1)) // 2
    return series[first : first + gap * (count - 1) + 1 : gap]


def _pattern(series: Measurements, index: int) -> bytes | None:
    """The slice's masks as bytes, or None if it is empty."""
    arrays = {"k-space": series.kspace, "calibration data": series.calibration}
    pattern = b""
    for name, array in arrays.items():
        if array is not None:
            values = array[index]
            if not np.isfinite(real_parts(values)).all():
                raise InputError(f"the {name} of slice {index} holds NaN or infinity")
            mask = sampling_mask(values)
            if not pattern and not mask.any():
                return None
            pattern += mask.tobytes()
    return pattern
