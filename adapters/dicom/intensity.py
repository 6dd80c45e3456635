"""From a stack's values to stored pixel values, and the window that first shows them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon_core.types import ImageStack

# Some viewers read every pixel as signed, so the top bit stays clear.
MAX_VALUE = 2**15 - 1
# A later scan of the protocol may be 8 times as bright, as after contrast, and an echo 100 as dim.
USUAL_PEAK, MIN_PEAK = 4000, 40
SIGNED_KINDS = ("phase", "velocity")


def scale_for(stack: ImageStack, earlier: float | None) -> tuple[float, float]:
    """The scale and the offset, such that a stored value stands for value / scale + offset."""
    peak = float(max(stack.pixels.max(), -stack.pixels.min()))
    if stack.kind in SIGNED_KINDS:
        peak = math.pi if stack.kind == "phase" else max(peak, 1)
        scale = 10.0 ** math.floor(math.log10(MAX_VALUE // 2 / peak))
        return scale, -math.ceil(peak * scale) / scale
    if stack.unit:
        return 1.0, 0.0
    if earlier and fits(peak * earlier):
        return earlier, 0.0
    return USUAL_PEAK / peak if peak > 0 else 1.0, 0.0


def fits(stored_peak: float) -> bool:
    return MIN_PEAK <= stored_peak <= MAX_VALUE


def quantised(values: NDArray[Any], scale: float, offset: float = 0.0) -> NDArray[np.uint16]:
    pixels = np.empty(values.shape, np.uint16)
    for stored, frame in zip(pixels, values, strict=True):
        stored[...] = np.rint(frame * np.float64(scale) - offset * scale).clip(0, MAX_VALUE)
    return pixels


def window(pixels: NDArray[np.uint16], zero: int = 0) -> tuple[int, int]:
    """The centre and the width. Signed values, whose zero is above 0, are shown in full.

    Others run from black to the 99.5th percentile of the object, however little of the view it
    fills. Where that is fat beside a coil, the window ends lower, so that deep tissue shows.
    """
    if zero:
        return zero, 2 * zero
    counts = np.zeros(MAX_VALUE + 1, np.int64)
    for frame in pixels:
        counts += np.bincount(frame.ravel(), minlength=len(counts))

    def percentile(share: float, lowest: int) -> int:
        brighter = np.cumsum(counts[lowest:])
        return lowest + int(np.searchsorted(brighter, share * brighter[-1]))

    top = percentile(0.995, math.ceil(np.average(np.arange(len(counts)), weights=counts)))
    tissue = percentile(0.5, math.ceil(top / 10))
    width = max(2, round(np.clip(2.5 * tissue, top / 2, top)))
    return width // 2, width
