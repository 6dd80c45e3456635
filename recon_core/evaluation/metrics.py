"""PSNR and SSIM of magnitude images, inside the object or over the whole image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from recon_core.evaluation.cases import Magnitude
from recon_core.types import Mask

OBJECT_LEVEL = 0.1  # of the way from the background to bright tissue


def object_region(truth: Magnitude) -> Mask:
    blurred = ndimage.gaussian_filter(truth, sigma=2)
    level = np.interp(OBJECT_LEVEL, (0, 1), np.percentile(blurred, (2, 99)))
    return ndimage.binary_fill_holes(blurred >= level)


@dataclass(frozen=True)
class Reference:
    """A true image, and how others are compared with it.

    Inside the object, an image is first scaled to fit best. That keeps the reference's noise floor
    in air out of the figures. Over the whole image nothing is scaled, as in fastMRI.
    """

    truth: Magnitude
    whole_image: bool = False

    @cached_property
    def region(self) -> Mask:
        return np.ones(self.truth.shape, bool) if self.whole_image else object_region(self.truth)

    @cached_property
    def target(self) -> Magnitude:
        """The true image with its peak at 1."""
        return self.truth / self._peak

    def gain(self, image: Magnitude) -> float:
        """What brings an image to the scale of `target`."""
        inside = image[self.region].astype(np.float64)
        if self.whole_image or not inside.any():
            return 1 / self._peak
        return float(inside @ self.target[self.region] / (inside @ inside))

    def aligned(self, image: Magnitude) -> Magnitude:
        return image * self.gain(image)

    def psnr(self, image: Magnitude) -> float:
        error = (self.aligned(image) - self.target)[self.region]
        return float(-10 * np.log10(max(np.mean(error**2, dtype=np.float64), 1e-20)))

    def ssim(self, image: Magnitude) -> float:
        pair = (array.astype(np.float64) for array in (self.aligned(image), self.target))
        mean, local = structural_similarity(*pair, data_range=1, full=True)
        return float(mean if self.whole_image else local[self.region].mean())

    @cached_property
    def _peak(self) -> float:
        return float(self.truth[self.region].max())
