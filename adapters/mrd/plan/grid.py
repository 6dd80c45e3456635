"""The three axes of a series, from its header and its counters to its pixels."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header.encoding import EncodingSpace
from adapters.mrd.readouts import LINE, PARTITION, REVERSE, Heads
from adapters.scan import RefusedError
from recon_core.types import Extent

CONTRADICTION = "the counters contradict the header"
MAX_INTERPOLATION = 8
# How far past the encoded matrix, as a share of it, lines and samples may lie.
_OVERHANG = 0.125
_SMALLEST_FOV_MM = 1.0


@dataclass(frozen=True)
class Axis:
    """One axis of k-space, centred on index size // 2.

    Attributes:
        size: The least that holds what was measured, so no empty rim reaches the core.
        offset: What to add to a counter to get its index.
        low, high: The first and last index that a whole scan reaches.
        padded: The size at which the transform gives pixels of `spacing`.
        pixels: How many of those, about the centre, the image shows.
        spacing: In millimetres. None without a field of view.
    """

    size: int = 1
    offset: int = 0
    low: int = 0
    high: int = 0
    padded: int = 1
    pixels: int = 1
    spacing: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def extent(self) -> Extent:
        return Extent(self.padded, self.pixels)

    def noting(self, note: str) -> "Axis":
        return replace(self, notes=(*self.notes, note))

    @property
    def is_partial_fourier(self) -> bool:
        return max(self.low, self.size - 1 - self.high) > max(2, self.size // 32)


@dataclass(frozen=True)
class Grid:
    """Readout, lines and partitions.

    Attributes:
        oversampled: The readout's size before its oversampling is removed.
        thickness: Of one image, in millimetres.
    """

    x: Axis
    y: Axis
    z: Axis
    oversampled: int
    thickness: float | None

    @property
    def is_3d(self) -> bool:
        return self.z.size > 1

    @property
    def notes(self) -> tuple[str, ...]:
        return self.x.notes + self.y.notes + self.z.notes

    def columns(self, head: np.void) -> tuple[slice, NDArray[np.intp]]:
        """The samples of a readout that count, and their indices on the oversampled grid."""
        kept = kept_samples(head)
        indices = kept - centre_sample(head) + self.oversampled // 2
        if int(head["flags"]) & REVERSE:
            indices = self.oversampled - 1 - indices
        inside = (indices >= 0) & (indices < self.oversampled)
        if not inside.any():
            raise RefusedError(f"{CONTRADICTION}: a readout has no sample inside the matrix")
        return slice(kept[inside][0], kept[inside][-1] + 1), indices[inside]


def kept_samples(head: np.void) -> NDArray[np.intp]:
    end = int(head["number_of_samples"]) - int(head["discard_post"])
    return np.arange(int(head["discard_pre"]), end)


def centre_sample(head: np.void) -> int:
    """Many writers leave center_sample at 0. The echo's position is checked in any case."""
    kept_end = int(head["number_of_samples"]) - int(head["discard_post"])
    return int(head["center_sample"]) or (int(head["discard_pre"]) + kept_end) // 2


def make_grid(encoding: EncodingSpace, heads: Heads) -> Grid:
    """The grid of the readouts `heads`, which share their length and centre."""
    x, oversampled = _readout_axis(encoding, heads[0])
    y = _phase_axis(encoding, 1, heads["idx"][LINE])
    return grid_of(x, y, *partition_axis(encoding, heads), oversampled)


def grid_of(x: Axis, y: Axis, z: Axis, thickness: float | None, oversampled: int) -> Grid:
    if math.prod(max(a.padded, a.pixels) / a.size for a in (x, y, z)) > MAX_INTERPOLATION**2:
        raise RefusedError(f"the recon matrix is over {MAX_INTERPOLATION**2} times the data")
    return Grid(x, y, z, oversampled, thickness)


def partition_axis(encoding: EncodingSpace, heads: Heads) -> tuple[Axis, float | None]:
    """With the thickness of one image."""
    counters = heads["idx"]
    if encoding.is_3d:
        z = _phase_axis(encoding, 2, counters[PARTITION])
        thickness = z.spacing
    else:
        z = Axis(offset=-int(counters[PARTITION][0]))
        thickness = encoding.recon.fov[2] or encoding.encoded.fov[2] or None
    if thickness and thickness > 1e4:
        raise RefusedError("the header's slice thickness is impossible")
    return z, thickness


def _phase_axis(encoding: EncodingSpace, dimension: int, counters: NDArray[np.uint16]) -> Axis:
    name, counter = ("line", LINE) if dimension == 1 else ("partition", PARTITION)
    encoded = encoding.encoded.matrix[dimension]
    limit, centre = encoding.phase_limit(counter), encoding.centre(counter)
    first, last = int(counters.min()), int(counters.max())
    if first < limit.minimum or last > limit.maximum:
        raise RefusedError(
            f"{CONTRADICTION}: {name}s run from {first} to {last}, "
            f"but its limits are {limit.minimum} to {limit.maximum}"
        )
    # Limits may overshoot the matrix. Only readouts that do so enlarge it.
    below = max(min(centre - limit.minimum, encoded // 2), centre - first)
    above = max(min(limit.maximum - centre, (encoded - 1) // 2), last - centre)
    size = max(2 * below, 2 * above + 1)
    size += (size - encoded) % 2
    if min(below, above) < 0 or size > encoded * (1 + _OVERHANG) + 2:
        raise RefusedError(
            f"{CONTRADICTION}: {name}s {first} to {last} about a centre of {centre} "
            f"do not fit a matrix of {encoded}"
        )
    axis = Axis(size, size // 2 - centre, size // 2 - below, size // 2 + above)
    if size > encoded + 2:
        axis = axis.noting(
            f"{name}s reach past the matrix of {encoded}, which was widened to {size}"
        )
    return with_pixels(axis, encoding, dimension, 1.0)


def _readout_axis(encoding: EncodingSpace, head: np.void) -> tuple[Axis, int]:
    encoded, samples = encoding.encoded.matrix[0], int(head["number_of_samples"])
    centre = centre_sample(head)
    below = centre - int(head["discard_pre"])
    above = samples - int(head["discard_post"]) - 1 - centre
    span = max(2 * below, 2 * above + 1)
    if min(below, above) < 0 or span > encoded * (1 + _OVERHANG) + 2:
        hint = ", as in spectroscopy" if samples > 4 * encoded else ""
        raise RefusedError(
            f"{CONTRADICTION}: readouts of {samples} samples with their centre at {centre} "
            f"do not fit a matrix of {encoded}{hint}"
        )
    whole, shown = _fields_of_view(encoding, 0)
    oversampled = min(encoded, math.ceil(span / 4) * 4)
    # What is left must still span a whole number of pixels, or the image would be stretched.
    sizes = np.arange(max(1, math.ceil(oversampled * shown / whole - 0.01)), oversampled)
    pixels = sizes / oversampled * (encoding.recon.matrix[0] * whole / shown or encoded)
    size = int(sizes[np.abs(pixels - pixels.round()) < 0.05].min(initial=oversampled))
    share = size / oversampled
    if int(head["flags"]) & REVERSE:
        below, above = above + 1 - oversampled % 2, below - 1 + oversampled % 2
    low = max(0, size // 2 - math.floor(below * share))
    high = min(size - 1, size // 2 + math.floor(above * share))
    axis = Axis(size, 0, low, high)
    if span > encoded + 2:
        axis = axis.noting(f"samples beyond the matrix of {encoded} were left out")
    return with_pixels(axis, encoding, 0, share), oversampled


def _fields_of_view(encoding: EncodingSpace, dimension: int) -> tuple[float, float]:
    """The encoded and the wanted one. If neither is given, pixels count as square units."""
    whole, shown = (
        fov if _SMALLEST_FOV_MM <= (fov := space.fov[dimension]) < 1e5 else 0
        for space in (encoding.encoded, encoding.recon)
    )
    if whole or shown:
        return whole or shown, shown or whole
    encoded = encoding.encoded.matrix[dimension]
    return encoded, min(encoding.recon.matrix[dimension] or encoded, encoded)


def with_pixels(axis: Axis, encoding: EncodingSpace, dimension: int, share: float) -> Axis:
    """`share` is the part of the encoded field of view that the axis still spans."""
    whole, shown = _fields_of_view(encoding, dimension)
    pixels = encoding.recon.matrix[dimension]
    if pixels < 2:
        pixels = max(1, round(encoding.encoded.matrix[dimension] * shown / whole))
        axis = axis.noting("the header gives no recon matrix; the encoded resolution was kept")
    padded = max(1, round(whole * share * pixels / shown))
    if max(padded, pixels) > MAX_INTERPOLATION * axis.size:
        raise RefusedError(
            f"{CONTRADICTION}: {axis.size} points of k-space cannot give {pixels} pixels "
            "over its field of view"
        )
    spaces = (encoding.encoded, encoding.recon)
    known = any(space.fov[dimension] == shown for space in spaces)
    return replace(axis, padded=padded, pixels=pixels, spacing=shown / pixels if known else None)
