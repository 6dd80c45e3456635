"""The three axes of a series, from its counters to its pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.readouts import REVERSE
from adapters.scan import RefusedError

CONTRADICTION = "the counters contradict the header"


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

    @property
    def is_lopsided(self) -> bool:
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
