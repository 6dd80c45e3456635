"""From measured samples to a `Problem`: whiten, compress, find the maps and normalise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon_core.physics.compression import compression, virtual_coils
from recon_core.physics.encodings import CartesianEncoding, upload
from recon_core.physics.espirit import espirit
from recon_core.physics.fourier import crop, root_sum_of_squares, to_image
from recon_core.physics.noise import estimate_noise, outer_samples, whitening
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import calibration_shape
from recon_core.types import ComplexArray, Mask

# The range of noise, relative to bright tissue, that the priors know. A noisier slice is scaled
# down to fit.
MIN_NOISE, MAX_NOISE = 0.001, 0.1
MAX_NOISE_EXCESS = 2.5


class Packed(NamedTuple):
    """One image's lines that hold samples, [coils, lines, readout], and its [phase, readout]."""

    samples: ComplexArray
    mask: Mask


class Calibration(NamedTuple):
    """The centre of k-space that gives the maps, [slices, coils, lines, samples], and its mask.

    A separate reference scan may have units of its own.
    """

    kspace: ComplexArray
    mask: Mask
    is_separate: bool


@dataclass(frozen=True)
class Batch:
    """All that a worker needs of some images: slices with one mask, or frames of one slice.

    Attributes:
        indices: Each image's number in its scan.
        noise: The covariance, if it was measured.
        key_frame: For frames, the one that sets the noise and the scale of them all.
    """

    images: Sequence[Packed]
    indices: Sequence[int]
    calibration: Calibration
    noise: ComplexArray | None
    key_frame: Packed | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: slice) -> "Batch":
        part = replace(self, images=self.images[index], indices=self.indices[index])
        if self.key_frame:
            return part
        calibration = self.calibration._replace(kspace=self.calibration.kspace[index])
        return replace(part, calibration=calibration)

    @property
    def nbytes(self) -> int:
        images = [*self.images, self.key_frame] if self.key_frame else self.images
        return self.calibration.kspace.nbytes + sum(image.samples.nbytes for image in images)


def prepare(batch: Batch, device: torch.device) -> Problem:
    samples, mask, unit = _key_samples(batch, device)
    coils = samples.shape[1]
    shape = np.minimum(calibration_shape(batch.calibration.mask, coils), mask.shape)
    calibration, calibration_unit = _normalised(crop(batch.calibration.kspace, *shape), device)

    mixing, noise = _whiten(batch, mask, samples, unit)
    mixing = compression(mixing @ calibration.flatten(2), virtual_coils(coils, mask.size)) @ mixing
    calibration = mix(mixing, calibration).mT
    if not batch.calibration.is_separate:
        calibration = calibration * (calibration_unit / unit).reshape(-1, 1, 1, 1)
    maps, eigenvalues = espirit(calibration, mask.shape[::-1], noise)

    images = _zero_filled(mix(mixing, samples), mask)
    scale = _bright_level(images, mask, noise)
    if batch.key_frame:
        images = _frames(batch, mixing, unit)
    encoding = _encoding(batch, maps)
    return Problem(
        encoding,
        encoding.sample(images) / scale.reshape(-1, 1, 1, 1),
        eigenvalues,
        (noise / scale).clamp(min=MIN_NOISE).expand(len(batch)).contiguous(),
        (scale * unit).expand(len(batch)),
        batch.indices,
        batch.key_frame is not None,
        mixing,
    )


def prepare_without_maps(batch: Batch, device: torch.device) -> Problem:
    """The measured coils as they are, which needs no calibration. The maps pick the strongest."""
    samples, mask, unit = _key_samples(batch, device)
    identity = torch.eye(samples.shape[1], dtype=samples.dtype, device=device)
    images = _frames(batch, identity, unit) if batch.key_frame else _zero_filled(samples, mask)
    strongest = root_sum_of_squares(samples.flatten(2), 2).argmax(1)
    encoding = _encoding(batch, identity[strongest][:, None, :, None, None])
    eigenvalues, scale = unit.new_ones(1, 1, *images.shape[-2:]), unit.expand(len(batch))
    return Problem(encoding, encoding.sample(images), eigenvalues, torch.zeros_like(scale), scale)


def noise_level(batch: Batch, device: torch.device) -> float:
    """The noise's σ relative to bright tissue. It needs no calibration lines."""
    samples, mask, unit = _key_samples(batch, device)
    mixing, noise = _whiten(batch, mask, samples, unit)
    images = _zero_filled(mix(mixing, samples), mask)
    return (noise / _bright_level(images, mask, noise)).median().item()


def mix(mixing: Tensor, coils: Tensor) -> Tensor:
    """Apply [batch, new coils, coils] to [batch, coils, height, width]."""
    return (mixing @ coils.flatten(2)).unflatten(2, coils.shape[2:])


def _key_samples(batch: Batch, device: torch.device) -> tuple[Tensor, Mask, Tensor]:
    """The normalised samples that set each slice's noise and scale, their mask and their unit."""
    images = [batch.key_frame] if batch.key_frame else batch.images
    samples, unit = _normalised([image.samples for image in images], device)
    return samples, images[0].mask, unit


def _normalised(arrays: ArrayLike, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each divided by its largest part, so that squares neither overflow nor vanish, and those."""
    parts = torch.view_as_real(upload(np.array(arrays, np.complex64, order="C"), device))
    unit = parts.abs().flatten(1).amax(1).clamp(min=torch.finfo().tiny)
    return torch.view_as_complex(parts / unit.reshape(-1, 1, 1, 1, 1)), unit


def _zero_filled(samples: Tensor, mask: Mask) -> Tensor:
    """The coil images [batch, coils, readout, phase] of packed lines."""
    kspace = samples.new_zeros(*samples.shape[:2], *mask.shape[::-1])
    kspace[..., upload(np.flatnonzero(mask.any(1)), samples.device)] = samples.mT
    return to_image(kspace)


def _frames(batch: Batch, mixing: Tensor, unit: Tensor) -> Tensor:
    """The coil images of each frame, in the virtual coils and the unit of the key frame."""
    images = []
    for frame in batch.images:
        samples, own_unit = _normalised([frame.samples], unit.device)
        images.append(_zero_filled(mix(mixing * (own_unit / unit), samples), frame.mask))
    return torch.cat(images)


def _encoding(batch: Batch, maps: Tensor) -> CartesianEncoding:
    masks = np.stack([image.mask for image in batch.images])
    return CartesianEncoding.of(maps, masks[:1] if (masks == masks[0]).all() else masks)


def _whiten(batch: Batch, mask: Mask, samples: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """The whitening matrix, and the noise's σ after it."""
    device = samples.device
    outer = samples.flatten(2)[..., outer_samples(mask).to(device)]
    if batch.noise is None:
        return torch.eye(samples.shape[1], dtype=samples.dtype, device=device), estimate_noise(
            outer
        )
    matrix, sigma = whitening(torch.tensor(batch.noise))
    matrix = matrix.to(device)
    # Data cannot hold less noise than there is, so a noise scan that is much louder is wrong.
    stated, seen = sigma / unit, estimate_noise(matrix @ outer)
    return matrix, torch.where((seen > 0) & (stated > MAX_NOISE_EXCESS * seen), seen, stated)


def _bright_level(coil_images: Tensor, mask: Mask, noise: Tensor) -> Tensor:
    """The 99th percentile of the image, unless the object is too small or faint to reach it."""
    magnitude = root_sum_of_squares(coil_images).flatten(1)
    brightest = magnitude.topk(max(1, magnitude.shape[1] // 100)).values
    # Where the centre is undersampled R times, folding dims the image by between √R and R.
    brightest = brightest * max(crop(mask, *np.minimum(mask.shape, 6)).mean(), 0.1) ** -0.75
    return brightest[:, -1].maximum(brightest[:, 0] / 4).maximum(noise / MAX_NOISE)
