"""Small lesions of known size and contrast: how much of each survives, and what is invented."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from recon_core.evaluation.cases import Magnitude
from recon_core.simulation.fields import Rng
from recon_core.types import Mask

DIAMETERS = (2, 4, 8)  # pixels
CONTRASTS = (-0.2, 0.1, 0.2, 0.4)  # of bright tissue
MIN_BACKGROUND = 0.22  # so that a dark lesion stays above zero
SEPARATION = 16
SPOT_DIAMETER, SPOT_CONTRAST = 4, 0.05


@dataclass(frozen=True)
class Lesion:
    row: int
    column: int
    diameter: int
    contrast: float

    def shape_in(self, image: Magnitude) -> NDArray[np.float64]:
        rows, columns = np.indices(image.shape)
        return _disc(np.hypot(rows - self.row, columns - self.column), self.diameter)

    def surviving_share(self, change: Magnitude, true_change: Magnitude) -> float:
        """`change` is what the lesions did to a reconstruction, and `true_change` to the truth."""
        shape = self.shape_in(change)
        return float((shape * change).sum() / (shape * true_change).sum())


def place_lesions(magnitude: Magnitude, rng: Rng) -> list[Lesion]:
    """One of each size and contrast, at random in tissue, as far as there is room."""
    free = ndimage.minimum_filter(magnitude, max(DIAMETERS) + 1, mode="constant") > MIN_BACKGROUND
    rows, columns = np.indices(magnitude.shape)
    kinds, lesions = list(product(DIAMETERS, CONTRASTS)), []
    for index in rng.permutation(len(kinds)):
        if free.any():
            row, column = rng.choice(np.argwhere(free)).tolist()
            lesions.append(Lesion(row, column, *kinds[index]))
            free &= np.hypot(rows - row, columns - column) >= SEPARATION
    return lesions


def with_lesions(magnitude: Magnitude, lesions: list[Lesion]) -> Magnitude:
    change = sum(lesion.contrast * lesion.shape_in(magnitude) for lesion in lesions)
    return (magnitude + change).astype(np.float32)


def false_spots(image: Magnitude, truth: Magnitude, region: Mask) -> int:
    """The bright and dark spots in the region of which the truth has less than half nearby."""
    count = 0
    for sign in (1, -1):
        seen, real = (_spot_contrast(sign * array) for array in (image, truth))
        peaks = (seen >= SPOT_CONTRAST) & (seen == ndimage.maximum_filter(seen, SPOT_DIAMETER + 1))
        count += int((peaks & region & (ndimage.maximum_filter(real, 3) < seen / 2)).sum())
    return count


def _spot_contrast(image: Magnitude) -> Magnitude:
    """The mean of a disc at each pixel, less the mean of the ring around it."""
    radius = np.hypot(*(np.indices((2 * SPOT_DIAMETER + 3,) * 2) - SPOT_DIAMETER - 1))
    disc = _disc(radius, SPOT_DIAMETER)
    ring = _disc(radius, 2 * SPOT_DIAMETER + 1) - _disc(radius, SPOT_DIAMETER + 1)
    return ndimage.convolve(image, disc / disc.sum() - ring / ring.sum())


def _disc(radius: NDArray[np.float64], diameter: int) -> NDArray[np.float64]:
    """1 inside, with an edge of one pixel."""
    return np.clip(diameter / 2 + 0.5 - radius, 0, 1)
