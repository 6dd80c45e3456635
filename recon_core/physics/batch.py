"""Samples on the host, on their way to a `Problem`. Only these travel to a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from recon_core.physics.fourier import crop, to_kspace
from recon_core.physics.nufft import Floats
from recon_core.physics.sampling import calibration_shape
from recon_core.physics.trajectories import fit_coil_images
from recon_core.types import ComplexArray, Mask

# Off the grid, the samples within this many cells give a block of calibration data of that size.
FITTED_CENTRE, FITTED_CALIBRATION = 32, 22


class Packed(NamedTuple):
    """One image's lines that hold samples, [coils, lines, readout], and its [phase, readout]."""

    samples: ComplexArray
    mask: Mask

    @property
    def shape(self) -> tuple[int, int]:
        return self.mask.shape[0], self.mask.shape[1]

    @property
    def radii(self) -> NDArray[np.floating]:
        """For each sample a number that grows with its distance from the centre. 0 for none."""
        lines = self.mask.any(1)
        rows, columns = ((np.arange(size) - size // 2) / size for size in self.shape)
        return (rows[lines, None] ** 2 + columns**2 + 1) * self.mask[lines]

    @property
    def dimming(self) -> float:
        """Where the centre is undersampled R times, folding dims the image by between √R and R."""
        return max(crop(self.mask, *np.minimum(self.shape, 6)).mean(), 0.1) ** -0.75


class Scattered(NamedTuple):
    """One image's readouts [coils, readouts, samples], with its part of a `Trajectory`."""

    samples: ComplexArray
    points: Floats
    shape: tuple[int, int]

    @property
    def radii(self) -> NDArray[np.floating]:
        return np.nan_to_num(np.square(self.points / self.shape).sum(-1) + 1)

    @property
    def dimming(self) -> float:
        return 1.0


class Calibration(NamedTuple):
    """The centre of k-space that gives the maps, [slices, bands, coils, lines, samples].

    A separate reference scan may have units of its own.
    """

    kspace: ComplexArray
    mask: Mask
    is_separate: bool

    def block(self, shape: tuple[int, int]) -> ComplexArray:
        """What is fully sampled of it, [slices, coils, bands × lines, samples]."""
        size = np.minimum(calibration_shape(self.mask, self.kspace.shape[2]), shape)
        return np.concatenate(crop(self.kspace, *size).swapaxes(0, 1), -2)


class ScatteredCalibration(NamedTuple):
    """The central samples of a trajectory, [slices, coils, samples], and their points."""

    kspace: ComplexArray
    points: Floats
    is_separate: bool = False

    def block(self, shape: tuple[int, int]) -> ComplexArray:
        """The centre of k-space on the grid, [slices, coils, lines, samples]."""
        images = fit_coil_images(torch.from_numpy(self.kspace), self.points, FITTED_CENTRE)
        return crop(to_kspace(images).numpy(), *np.minimum(shape, FITTED_CALIBRATION))


Image = TypeVar("Image", Packed, Scattered)


@dataclass(frozen=True)
class Batch(Generic[Image]):
    """All that a worker needs of some images: slices that are sampled alike, or frames of one.

    Attributes:
        indices: Each image's number in its scan.
        noise: The covariance, if it was measured.
        key_frame: For frames, the one that sets the noise and the scale of them all.
        shifts: As in `Cartesian`.
        may_join: Whether its frames may correct each other.
    """

    images: Sequence[Image]
    indices: Sequence[int]
    calibration: Calibration | ScatteredCalibration
    noise: ComplexArray | None
    key_frame: Image | None = None
    shifts: tuple[float, ...] = ()
    may_join: bool = True

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: slice) -> "Batch[Image]":
        part = replace(self, images=self.images[index], indices=self.indices[index])
        if self.key_frame:
            return part
        calibration = self.calibration._replace(kspace=self.calibration.kspace[index])
        return replace(part, calibration=calibration)

    @property
    def key(self) -> Image:
        """The image whose sampling sets the noise and the scale."""
        return self.key_frame or self.images[0]

    @property
    def nbytes(self) -> int:
        shared = self.calibration.kspace.nbytes + (self.key.samples.nbytes if self.key_frame else 0)
        return shared + sum(image.samples.nbytes for image in self.images)
