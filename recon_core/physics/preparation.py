"""From measured k-space to a `Problem`: whiten, compress, find the maps and normalise."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recon_core.physics.compression import compression, virtual_coils
from recon_core.physics.encodings import Sense
from recon_core.physics.espirit import espirit
from recon_core.physics.fourier import crop, root_sum_of_squares, to_image
from recon_core.physics.noise import estimate_noise, outer_samples, whitening
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import Mask, calibration_shape, has_whole_lines, sampling_mask
from recon_core.runtime.device import upload
from recon_core.types import Measurements

# The range of noise, relative to bright tissue, that the priors know. A noisier slice is scaled
# down to fit.
LEAST_NOISE, MOST_NOISE = 0.001, 0.1


@dataclass(frozen=True)
class VirtualCoils:
    """Whitened and compressed data, divided by `unit` so that squares neither overflow nor vanish.

    Attributes:
        kspace, calibration: Centred, [batch, virtual coils, readout, phase].
        mixing: What was applied to the measured coils, [batch, virtual coils, coils].
        noise, unit: [batch].
    """

    kspace: Tensor
    calibration: Tensor
    mask: Mask
    mixing: Tensor
    noise: Tensor
    unit: Tensor


def prepare(batch: Measurements, device: torch.device) -> Problem:
    """The problem of slices that share one sampling mask and are not empty."""
    return pose(to_virtual_coils(batch, device))


def to_virtual_coils(batch: Measurements, device: torch.device) -> VirtualCoils:
    slices, coils, height, width = batch.kspace.shape
    mask = sampling_mask(batch.kspace[0])
    lines = np.flatnonzero(mask.any(1))
    samples, unit = normalised(batch.kspace[:, :, lines], device)
    reference = batch.kspace if batch.calibration is None else batch.calibration
    reference_mask = mask if batch.calibration is None else sampling_mask(reference[0])
    block = crop(reference, *np.minimum(calibration_shape(reference_mask, coils), mask.shape))
    calibration, calibration_unit = normalised(block, device)

    mixing, noise = _whiten(batch, mask, samples, unit)
    keep = virtual_coils(coils, height * width)
    mixing = compression(mixing @ calibration.flatten(2), keep) @ mixing

    kspace = samples.new_zeros(slices, keep, width, height)
    kspace[..., upload(lines, device)] = mix(mixing, samples).mT
    calibration = mix(mixing, calibration).mT
    if batch.calibration is None:
        calibration = calibration * (calibration_unit / unit).reshape(-1, 1, 1, 1)
    return VirtualCoils(kspace, calibration, mask, mixing, noise, unit)


def pose(coils: VirtualCoils) -> Problem:
    images = to_image(coils.kspace)
    maps, eigenvalues = espirit(coils.calibration, coils.mask.shape[::-1], coils.noise)
    mask = coils.mask[:, :1] if has_whole_lines(coils.mask) else coils.mask
    sense = Sense(maps, upload(np.fft.ifftshift(mask.T), maps.device))

    scale = _bright_level(images, coils.mask, coils.noise)
    data = sense.sample(images) / scale.reshape(-1, 1, 1, 1)
    noise = (coils.noise / scale).clamp(min=LEAST_NOISE)
    return Problem(sense, data, eigenvalues, noise, scale * coils.unit)


def noise_level(batch: Measurements, device: torch.device) -> float:
    """The noise's σ relative to bright tissue. It needs no calibration lines."""
    mask = sampling_mask(batch.kspace[0])
    kspace, unit = normalised(batch.kspace, device)
    mixing, noise = _whiten(batch, mask, kspace[:, :, np.flatnonzero(mask.any(1))], unit)
    return (noise / _bright_level(to_image(mix(mixing, kspace)), mask, noise)).median().item()


def mix(mixing: Tensor, coils: Tensor) -> Tensor:
    """Apply [batch, new coils, coils] to [batch, coils, height, width]."""
    return (mixing @ coils.flatten(2)).unflatten(2, coils.shape[2:])


def normalised(array: NDArray[np.generic], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each slice divided by its largest part, and those divisors."""
    parts = torch.view_as_real(upload(np.array(array, np.complex64, order="C"), device))
    unit = parts.abs().flatten(1).amax(1)
    return torch.view_as_complex(parts / unit.reshape(-1, 1, 1, 1, 1)), unit


def _whiten(
    batch: Measurements, mask: Mask, samples: Tensor, unit: Tensor
) -> tuple[Tensor, Tensor]:
    """The whitening matrix and the noise's σ after it, given the lines that hold samples."""
    device = samples.device
    if batch.noise is not None:
        matrix, sigma = whitening(torch.tensor(batch.noise))
        return matrix.to(device), sigma / unit
    noise = estimate_noise(samples.flatten(2)[..., outer_samples(mask).to(device)])
    return torch.eye(samples.shape[1], dtype=samples.dtype, device=device), noise


def _bright_level(coil_images: Tensor, mask: Mask, noise: Tensor) -> Tensor:
    """The 99th percentile of the image, unless the object is too small or faint to reach it."""
    magnitude = root_sum_of_squares(coil_images).flatten(1)
    brightest = magnitude.topk(max(1, magnitude.shape[1] // 100)).values
    # Where the centre is undersampled R times, folding dims the image by between √R and R.
    brightest = brightest * max(crop(mask, *np.minimum(mask.shape, 6)).mean(), 0.1) ** -0.75
    return brightest[:, -1].maximum(brightest[:, 0] / 4).maximum(noise / MOST_NOISE)
