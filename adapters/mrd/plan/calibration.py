"""Finding the readouts from which an image's coil maps come."""

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header.encoding import EncodingSpace
from adapters.mrd.plan.grid import Grid
from adapters.mrd.plan.source import Placed, Source, place
from adapters.mrd.readouts import (
    CALIBRATION_AND_IMAGING,
    LINE,
    PARTITION,
    Heads,
    Rows,
    Selection,
    group_by,
    has,
)
from adapters.scan import RefusedError

MIN_LINES = 6
MAX_LINES = 32
NO_CALIBRATION = (
    f"the scan is accelerated but has no calibration data: coil maps need {MIN_LINES} adjacent "
    "lines at the centre of k-space, embedded, separate or interleaved"
)
_FRAME_COUNTERS = ("contrast", "set", "phase", "repetition")


def reference_shape(grid: Grid) -> tuple[int, int]:
    return min(grid.y.size, MAX_LINES), min(grid.z.size, MAX_LINES)


def has_centre(mask: NDArray[np.bool_]) -> bool:
    starts = [max(0, size // 2 - MIN_LINES // 2) for size in mask.shape]
    return bool(mask[tuple(slice(start, start + MIN_LINES) for start in starts)].all())


def split_calibration(
    heads: Heads, selection: Selection, space: int, encoding: EncodingSpace
) -> tuple[Rows, Rows]:
    """The rows that are image data in one encoding space, and those of its separate reference."""
    spaces = heads["encoding_space_ref"]
    imaging = selection.imaging[spaces[selection.imaging] == space]
    own = selection.calibration[spaces[selection.calibration] == space]
    if not len(own):
        unclaimed = ~np.isin(spaces[selection.calibration], spaces[selection.imaging])
        return imaging, selection.calibration[unclaimed]
    if _is_separate(heads, imaging, own, encoding.calibration_mode):
        both = imaging[has(heads["flags"][imaging], CALIBRATION_AND_IMAGING)]
        return imaging, np.union1d(own, both)
    return np.union1d(imaging, own), own[:0]


def _is_separate(heads: Heads, imaging: Rows, calibration: Rows, mode: str) -> bool:
    """Embedded lines fill the gaps between image lines, and are just as long."""
    lengths = heads["number_of_samples"]
    if (
        mode in ("separate", "external")
        or not np.isin(lengths[calibration], lengths[imaging]).all()
    ):
        return True
    cells = np.zeros(len(heads), np.int64)
    for name in (LINE, PARTITION, "slice", "average", *_FRAME_COUNTERS):
        cells = cells * 65537 + heads["idx"][name]
    return bool(np.isin(cells[calibration], cells[imaging]).mean() > 0.1)


def separate_references(source: Source, grid: Grid) -> dict[int, Placed]:
    """For each slice, its first reference frame. Its lines may be numbered in their own way."""
    heads, encodings, encoding = source.raw.heads, source.header.encodings, source.encoding
    references: dict[int, Placed] = {}
    keys = [heads["idx"][name] for name in ("slice", *_FRAME_COUNTERS)]
    for (index, *_), part in group_by(source.reference, *keys):
        if index in references:
            continue
        space, image_space = heads["encoding_space_ref"][[part[0], source.rows[0]]]
        own = encoding if space == image_space else encodings[space]
        axes = 3 if grid.is_3d else 2
        if not np.allclose(own.encoded.fov[:axes], encoding.encoded.fov[:axes], rtol=0.01):
            raise RefusedError("the calibration scan has another field of view than the image")
        y, z = (-_centre(heads["idx"][name][part], own, name) for name in (LINE, PARTITION))
        if (found := _central(place(heads, part, y, z), grid)) is None:
            raise RefusedError(NO_CALIBRATION)
        references[index] = found
    return references


def _centre(counters: NDArray[np.uint16], encoding: EncodingSpace, name: str) -> int:
    first, last = int(counters.min()), int(counters.max())
    middle, limit = (first + last + 1) // 2, encoding.limits.get(name)
    stated = limit.center if limit and limit.center is not None else middle
    return stated if abs(stated - middle) <= (last - first) // 4 else middle


def shared_reference(heads: Heads, own: Rows, others: Rows, grid: Grid) -> Placed:
    """For images that lack a centre of their own: `own` rows of one slice, and all its `others`.

    A first frame with embedded lines serves the later ones. Otherwise frames whose patterns are
    shifted against each other are averaged.
    """
    y, z = (axis.offset - axis.size // 2 for axis in (grid.y, grid.z))
    keys = [heads["idx"][name] for name in _FRAME_COUNTERS]
    for rows in (next(group_by(own, *keys))[1], own, next(group_by(others, *keys))[1], others):
        if found := _central(place(heads, rows, y, z), grid):
            return found
    raise RefusedError(NO_CALIBRATION)


def _central(about_zero: Placed, grid: Grid) -> Placed | None:
    height, depth = reference_shape(grid)
    y, z = about_zero.y + height // 2, about_zero.z + depth // 2
    inside = (y >= 0) & (y < height) & (z >= 0) & (z < depth)
    mask = np.zeros((height, depth), bool)
    mask[y[inside], z[inside]] = True
    return Placed(about_zero.rows[inside], y[inside], z[inside]) if has_centre(mask) else None
