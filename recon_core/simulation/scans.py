"""Fully sampled multi-coil k-space of an object."""

import torch
from torch import Tensor

from recon_core.physics.fourier import crop, root_sum_of_squares, to_image, to_kspace
from recon_core.simulation.coil_arrays import random_array
from recon_core.simulation.fields import (
    Rng,
    blur,
    bright_level,
    complex_normal,
    log_uniform,
    smooth_fields,
)
from recon_core.simulation.frames import disturb, random_frames
from recon_core.simulation.objects import random_object

WRAP_SHARE, SECOND_LAYER_SHARE = 0.2, 0.4
COIL_COUNTS = (1, 2, 4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 8, 8, 8, 8, 12, 16, 16, 24, 32, 32)
MAX_VIRTUAL_COILS = 16
# The object is multiplied by the coils on a grid this much finer than the scan's.
MARGIN = 16


def random_scan(image: Tensor, rng: Rng, frames: int, shape: tuple[int, int]) -> Tensor:
    """Noise-free k-space [frames, coils, phase, readout] in which bright tissue is 1.

    `image` is a stored slice, or its frames. The object may be wider than the field of view. It is
    sampled at a lower resolution than it has, so it rings as a real one does.
    """
    lines, samples = (size + MARGIN for size in shape)
    height = lines
    if rng.random() < WRAP_SHARE:
        height = round(lines / rng.uniform(0.65, 0.92) / 8) * 8
    images = _random_images(image, rng, frames, (height, samples))
    coils = random_array(rng, int(rng.choice(COIL_COUNTS)), (height, samples), MAX_VIRTUAL_COILS)
    coil_images = coils * images[:, None]
    if rng.random() < SECOND_LAYER_SHARE:
        coil_images += _second_layer(coils, images, rng)
    kspace = crop(to_kspace(_wrap(coil_images, lines)), *shape)
    return kspace / bright_level(root_sum_of_squares(to_image(kspace[:: frames // 2 + 1])))


def add_noise(kspace: Tensor, rng: Rng, sigma: Tensor | float) -> Tensor:
    return kspace + sigma * complex_normal(rng, *kspace.shape).to(kspace.device)


def kspace_filter(shape: tuple[int, int], edge: float, softness: float) -> Tensor:
    """A scanner's round low-pass filter, in the FFT's order. Its edge is in cycles per pixel."""
    rows, columns = map(torch.fft.fftfreq, shape)
    return torch.sigmoid((edge - torch.hypot(rows[:, None], columns)) / softness)


def _random_images(image: Tensor, rng: Rng, frames: int, shape: tuple[int, int]) -> Tensor:
    """The object's frames on a grid of that shape, made on a finer one."""
    image = _without_margin(image, int(rng.integers(3, 20)))
    finest = 2.2 if frames == 1 else 1.5
    fineness = max(image.shape[-2:]) / (max(shape) * log_uniform(rng, 0.7, 1.3))
    if fineness < 1.2 and rng.random() < 0.4:
        fineness = rng.uniform(1.1, 1.4)
    height, width = (max(round(size * min(fineness, finest) / 16) * 16, size) for size in shape)
    if image.ndim == 3:
        image = image[_some_frames(rng, len(image), frames)]
    images = random_object(image, rng, (height, width))
    if images.ndim == 2:
        images = images[None] if frames == 1 else random_frames(images, rng, frames)
    images = to_image(crop(to_kspace(images), *shape))
    images = images / bright_level(images.abs())
    return images if frames == 1 else disturb(images, rng)


def _without_margin(image: Tensor, kept: int) -> Tensor:
    """Cut away the air around the anatomy, but for so many pixels."""
    magnitude = blur(image.abs().reshape(-1, *image.shape[-2:]).mean(0), 5)
    tissue = magnitude >= 0.15 * min(bright_level(magnitude), magnitude.max().item())
    rows, columns = (tissue.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    down, across = (slice(max(at[0] - kept, 0), at[-1] + kept + 1) for at in (rows, columns))
    return image[..., down, across]


def _some_frames(rng: Rng, stored: int, wanted: int) -> Tensor:
    """Evenly spaced frames, forwards or backwards. At either end they turn round."""
    stride = int(rng.integers(1, max(stored // wanted, 1) + 1))
    steps = int(rng.integers(2 * stored)) + stride * torch.arange(wanted)
    period = max(2 * stored - 2, 1)
    return (stored - 1 - steps % period).abs()


def _second_layer(coils: Tensor, images: Tensor, rng: Rng) -> Tensor:
    """Signal that one set of maps cannot hold: the coils and the tissue vary through a slice."""
    shape = images.shape[-2:]
    tilt = torch.complex(*smooth_fields(rng, 2 * len(coils), shape, 2).chunk(2))
    local = blur(images.abs(), 3)
    edges = local - local.roll(tuple(rng.integers(-3, 4, 2)), (-2, -1))
    slope = edges * images.sgn() + images * smooth_fields(rng, 1, shape, 24) * rng.uniform(0, 0.7)
    return coils * tilt * slope[:, None] * log_uniform(rng, 0.01, 0.2)


def _wrap(coil_images: Tensor, lines: int) -> Tensor:
    """Fold what lies outside a narrower field of view back into it."""
    before = (coil_images.shape[-2] - lines) // 2
    after = coil_images.shape[-2] - lines - before
    folded = coil_images[..., before : before + lines, :].clone()
    folded[..., lines - before :, :] += coil_images[..., :before, :]
    folded[..., :after, :] += coil_images[..., before + lines :, :]
    return folded
