"""From measured samples to a `Problem`: whiten, compress, find the maps and normalise."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon_core.physics.batch import Batch, Packed, Scattered
from recon_core.physics.compression import compression, virtual_coils
from recon_core.physics.encodings import CartesianEncoding, Encoding, upload
from recon_core.physics.espirit import espirit
from recon_core.physics.fourier import root_sum_of_squares, to_image
from recon_core.physics.multiband import MultibandEncoding
from recon_core.physics.noise import estimate_noise, outer_samples, whitening
from recon_core.physics.problem import Problem
from recon_core.physics.trajectories import TrajectoryEncoding
from recon_core.types import InputError, Mask

# The range of noise, relative to bright tissue, that the priors know. A noisier slice is scaled
# down to fit.
MIN_NOISE, MAX_NOISE = 0.001, 0.1
MAX_NOISE_EXCESS = 2.5


def prepare(batch: Batch, device: torch.device) -> Problem:
    samples, unit = _key_samples(batch, device)
    coils, shape = samples.shape[1], batch.key.shape
    calibration, calibration_unit = _normalised(batch.calibration.block(shape), device)

    mixing, noise = _whiten(batch, samples, unit)
    bands = len(batch.shifts) or 1
    keep = virtual_coils(coils, math.prod(shape), bands)
    mixing = compression(mixing @ calibration.flatten(2), keep) @ mixing
    calibration = mix(mixing, calibration).mT
    if not batch.calibration.is_separate:
        calibration = calibration * (calibration_unit / unit).reshape(-1, 1, 1, 1)
    maps, eigenvalues = _maps(calibration, shape, noise, bands)

    encoding, data, images, noise_gain = _encode(batch, maps, mixing, samples, unit)
    noise = noise * noise_gain
    bright = _bright_level(images, batch.key.dimming)
    scale = bright.maximum(noise / MAX_NOISE)
    return Problem(
        encoding,
        data / scale.reshape(-1, 1, 1, 1),
        eigenvalues,
        (noise / scale).clamp(min=MIN_NOISE).expand(len(batch)).contiguous(),
        (scale * unit).expand(len(batch)),
        batch.indices,
        batch.key_frame is not None,
        mixing,
        bright / scale,
        batch.may_join,
    )


def prepare_without_maps(batch: Batch, device: torch.device) -> Problem:
    """The measured coils as they are, which needs no calibration. The maps pick the strongest."""
    if batch.shifts:
        raise InputError("simultaneous slices can be parted only by a method with coil maps")
    samples, unit = _key_samples(batch, device)
    identity = torch.eye(samples.shape[1], dtype=samples.dtype, device=device)
    strongest = identity[root_sum_of_squares(samples.flatten(2), 2).argmax(1)]
    maps = strongest[:, None, :, None, None].expand(-1, -1, -1, *batch.key.shape[::-1])
    encoding, data, *_ = _encode(batch, maps, identity, samples, unit)
    eigenvalues, scale = unit.new_ones(1, 1, *maps.shape[-2:]), unit.expand(len(batch))
    return Problem(encoding, data, eigenvalues, torch.zeros_like(scale), scale)


def noise_level(batch: Batch, device: torch.device) -> float:
    """The noise's σ relative to bright tissue. It needs no calibration lines."""
    if not isinstance(batch.key, Packed):
        return prepare(batch, device).noise_level.median().item()
    samples, unit = _key_samples(batch, device)
    mixing, noise = _whiten(batch, samples, unit)
    images = _zero_filled(mix(mixing, samples), batch.key.mask)
    return (noise / _bright_level(images, batch.key.dimming)).median().item()


def mix(mixing: Tensor, coils: Tensor) -> Tensor:
    """Apply [batch, new coils, coils] to [batch, coils, height, width]."""
    return (mixing @ coils.flatten(2)).unflatten(2, coils.shape[2:])


def _key_samples(batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
    """The normalised samples that set each slice's noise and scale, and their unit."""
    images = [batch.key_frame] if batch.key_frame else batch.images
    return _normalised([image.samples for image in images], device)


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


def _maps(
    calibration: Tensor, shape: tuple[int, int], noise: Tensor, bands: int
) -> tuple[Tensor, Tensor]:
    """ESPIRiT's maps and eigenvalues. Those of simultaneous slices lie side by side."""
    if bands == 1:
        return espirit(calibration, shape[::-1], noise)
    each = [espirit(band, shape[::-1], noise) for band in calibration.chunk(bands, -1)]
    maps, eigenvalues = (torch.cat(parts, -1) for parts in zip(*each, strict=True))
    return maps, eigenvalues


class _Encoded(NamedTuple):
    """`images` are the key samples' zero-filled coils. The data has `noise_gain` of their noise."""

    encoding: Encoding
    data: Tensor
    images: Tensor
    noise_gain: Tensor | float


def _encode(batch: Batch, maps: Tensor, mixing: Tensor, samples: Tensor, unit: Tensor) -> _Encoded:
    """In the virtual coils and the unit of the key `samples`."""
    frames = []
    for frame in batch.images if batch.key_frame else ():
        own, own_unit = _normalised([frame.samples], unit.device)
        frames.append(mix(mixing * (own_unit / unit), own))
    encode = _on_grid if isinstance(batch.key, Packed) else _off_grid
    return encode(batch, maps, mix(mixing, samples), frames)


def _on_grid(batch: Batch[Packed], maps: Tensor, key: Tensor, frames: list[Tensor]) -> _Encoded:
    masks = np.stack([image.mask for image in batch.images])
    encoding = CartesianEncoding.of(maps, masks[:1] if (masks == masks[0]).all() else masks)
    images = _zero_filled(key, batch.key.mask)
    data = encoding.sample(torch.cat(list(map(_zero_filled, frames, masks))) if frames else images)
    if not batch.shifts:
        return _Encoded(encoding, data, images, 1.0)
    gain = len(batch.shifts) ** -0.5
    multiband = MultibandEncoding.with_shifts(encoding, batch.shifts)
    return _Encoded(multiband, data * gain, images * gain, gain)


def _off_grid(batch: Batch[Scattered], maps: Tensor, key: Tensor, frames: list[Tensor]) -> _Encoded:
    first = TrajectoryEncoding.of(maps, [batch.key.points])
    encoding, data = first, key.mT * first.gains
    images = first.zero_fill(data)
    if frames:
        encoding = TrajectoryEncoding.of(maps, [image.points for image in batch.images])
        data = torch.cat(frames).mT * encoding.gains
    return _Encoded(encoding, data, images, first.noise_gain)


def _whiten(batch: Batch, samples: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """The whitening matrix, and the noise's σ after it."""
    device = samples.device
    outer = samples.flatten(2)[..., outer_samples(batch.key.radii).to(device)]
    if batch.noise is None:
        identity = torch.eye(samples.shape[1], dtype=samples.dtype, device=device)
        return identity, estimate_noise(outer)
    matrix, sigma = whitening(torch.tensor(batch.noise))
    matrix = matrix.to(device)
    # Data cannot hold less noise than there is, so a noise scan that is much louder is wrong.
    stated, seen = sigma / unit, estimate_noise(matrix @ outer)
    return matrix, torch.where((seen > 0) & (stated > MAX_NOISE_EXCESS * seen), seen, stated)


def _bright_level(coil_images: Tensor, dimming: float) -> Tensor:
    """The 99th percentile of the image, unless the object is too small to reach it."""
    magnitude = root_sum_of_squares(coil_images).flatten(1)
    brightest = magnitude.topk(max(1, magnitude.shape[1] // 100)).values
    brightest = brightest * dimming
    return brightest[:, -1].maximum(brightest[:, 0] / 4).clamp(min=1e-30)
