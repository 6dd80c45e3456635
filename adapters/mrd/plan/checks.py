"""Checking the header against the counters, and both against the signal itself."""

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.io.raw import Readouts
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.grid import CONTRADICTION, Grid, centre_sample, kept_samples
from adapters.mrd.plan.source import Source
from adapters.mrd.readouts import (
    IMAGE_COUNTERS,
    LINE,
    PARTITION,
    REVERSE,
    Heads,
    Rows,
    by_image,
    group_by,
    has,
)
from adapters.scan import IncompleteError, RefusedError

_PLURALS = {
    "slice": "slices",
    "contrast": "echoes",
    "phase": "cardiac phases",
    "repetition": "repetitions",
    "set": "sets",
    "average": "averages",
}
_MAX_REPEATED = 0.1
_OR_MULTIBAND = "; a simultaneous multi-slice scan without a reference scan looks the same"
_BLOCK_SAMPLES = 1 << 17
# How much stronger than the stated centre a peak must be to speak against it.
_CLEARLY = 4
_MIN_TOLERANCE = 4


def check_counters(source: Source) -> list[str]:
    """Refuses a scan that lacks slices. Returns a note on anything else that ends early."""
    counters, rows, encoding, notes = source.counters, source.rows, source.encoding, []
    images = np.unique(counters[list(IMAGE_COUNTERS)][rows])
    source.limits.check("images", len(images), "the number of images")
    for name, plural in _PLURALS.items():
        found, limit = np.unique(counters[name][rows]), encoding.limits.get(name)
        if name == "slice":
            last = limit.maximum if limit and limit.maximum else int(found[-1])
            first = limit.minimum if limit and limit.maximum else int(found[0])
            _require_slices(found, np.arange(first, min(last, 2**16) + 1), "")
        if limit and limit.maximum > limit.minimum:
            if name == "slice" and found[-1] > limit.maximum:
                raise RefusedError(
                    f"{CONTRADICTION}: slice {found[-1]} is past its limit of {limit.maximum}"
                )
            if len(found) <= (planned := limit.maximum - limit.minimum):
                notes.append(f"the header plans {planned + 1} {plural}; the data has {len(found)}")
    slices = np.unique(counters["slice"][rows])
    keys = [counters[name] for name in ("contrast", "set", "repetition")]
    for (echo, set_index, repetition), part in group_by(rows, *keys):
        where = f" in echo {echo}, set {set_index}, repetition {repetition}"
        _require_slices(np.unique(counters["slice"][part]), slices, where)
    return notes


def _require_slices(found: np.ndarray, wanted: np.ndarray, where: str) -> None:
    if len(missing := np.setdiff1d(wanted, found)):
        hint = _OR_MULTIBAND if len(missing) >= len(found) else ""
        listed = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        raise IncompleteError(
            f"{STOPPED}: {len(missing)} of {len(wanted)} slices are missing{where} "
            f"(numbers {listed}, counted from 0){hint}"
        )


def check_repeats(heads: Heads, rows: Rows) -> list[str]:
    """Averaging the readouts of one image is right only if the counters say that they repeat."""
    counters = heads["idx"][rows]
    cells = counters[LINE].astype(np.int64) << 32 | counters[PARTITION].astype(np.int64) << 16
    repeats = len(rows) - len(np.unique(cells | counters["average"]))
    if repeats > _MAX_REPEATED * len(rows):
        raise RefusedError(
            f"the counters do not describe the scan: {repeats} of an image's {len(rows)} readouts "
            "repeat a line without counting an average, an echo or a slice"
        )
    if repeats:
        return ["a few lines were measured again without a counter, and were averaged"]
    return []


def require_one_length(heads: Heads, rows: Rows) -> None:
    for name in ("number_of_samples", "center_sample", "discard_pre", "discard_post"):
        one_value(heads[name][rows], name)


def require_one_layout(heads: Heads, rows: Rows) -> None:
    require_one_length(heads, rows)
    one_value(has(heads["flags"][rows], REVERSE), "direction")


def one_value(values: np.ndarray, name: str) -> int:
    if (values != values[0]).any():
        raise RefusedError(f"readouts that belong together differ in their {name}")
    return int(values[0])


def _echoes(source: Source, rows: Rows) -> tuple[Heads, NDArray[np.float64]]:
    """An image's readouts, with their power [rows, samples] summed over the coils.

    Of a 3D slab, only a cross through the centre is read.
    """
    raw, encoding = source.raw, source.encoding
    require_one_layout(raw.heads, rows)
    counters = raw.heads["idx"][rows]
    if np.ptp(counters[PARTITION]):
        near = np.zeros(len(rows), bool)
        for name in (LINE, PARTITION):
            limit = encoding.limits.get(name)
            centre = (limit and limit.center) or int(np.median(counters[name]))
            distance = np.abs(counters[name].astype(np.int64) - centre)
            near |= distance <= distance.min() + 1
        rows = rows[near]
    return raw.heads[rows], measure_power(raw, rows)


def measure_power(raw: Readouts, rows: Rows) -> NDArray[np.float64]:
    """[rows, samples], summed over the coils."""
    head = raw.heads[rows[0]]
    step = max(1, _BLOCK_SAMPLES // (int(head["active_channels"]) * int(head["number_of_samples"])))
    power = np.empty((len(rows), head["number_of_samples"]))
    for start in range(0, len(rows), step):
        parts = raw.samples(rows[start : start + step]).view(np.float32)
        with np.errstate(all="ignore"):
            squares = np.einsum("rcs,rcs->rs", parts, parts)
            if not 1e-25 < squares.max() < 1e35:  # Too near the ends of single precision.
                squares = np.einsum("rcs,rcs->rs", parts, parts, dtype=float)
        power[start : start + step] = squares[:, ::2] + squares[:, 1::2]
    if not np.isfinite(power).all():
        raise RefusedError("the raw data holds NaN or infinity")
    return power


def check_not_spokes(source: Source) -> None:
    """Cartesian echoes fade away from the centre line. Spokes and spirals all cross the centre."""
    images = by_image(source.raw.heads, source.rows)
    heads, power = _echoes(source, images[len(images) // 2])
    power = power[:, kept_samples(heads[0])]
    if not power.size:
        raise RefusedError("the readouts discard every one of their samples")
    peaks = power.max(1)
    sharp = peaks > 50 * np.median(power, axis=1)
    lines = len(np.unique(heads["idx"][LINE]))
    if lines >= 8 and sharp.mean() > 0.9 and np.percentile(peaks, 10) > 0.2 * peaks.max():
        raise RefusedError(
            "the scan is not Cartesian, whatever the header says: every line has an equally "
            "strong echo, as in a radial or spiral scan; a rule can give its `spokes`"
        )


def check_centre(source: Source, rows: Rows, grid: Grid) -> None:
    """The signal must peak near the stated centre, and nearer still if half of k-space is short."""
    heads, power = _echoes(source, rows)
    head, counters = heads[0], heads["idx"]
    kept, _ = grid.columns(head)
    power = power[:, kept]
    samples = np.arange(kept.start, kept.stop)
    _check_peak("sample", samples, power.max(0), centre_sample(head), grid.oversampled // 4)
    for name, counter, axis in (("line", LINE, grid.y), ("partition", PARTITION, grid.z)):
        tolerance = 0 if axis.is_partial_fourier else axis.size // 8
        centre = axis.size // 2 - axis.offset
        _check_peak(name, counters[counter].astype(np.intp), power.max(1), centre, tolerance)


def _check_peak(
    name: str, positions: NDArray[np.intp], power: NDArray[np.float64], centre: int, tolerance: int
) -> None:
    near = np.abs(positions - centre) <= max(tolerance, _MIN_TOLERANCE)
    if near.any() and power.max() > _CLEARLY * power[near].max():
        raise RefusedError(
            f"the signal peaks at {name} {positions[power.argmax()]}, but the stated centre of "
            f"k-space is {name} {centre}: the centre or the counters are wrong"
        )
