"""Fully sampled multi-coil k-space of an object."""

import torch
from torch import Tensor

from recon_core.physics.fourier import crop, root_sum_of_squares, to_image, to_kspace
from recon_core.simulation.coil_arrays import random_coils
from recon_core.simulation.fields import Rng, blur, bright_level, complex_normal

WRAP_SHARE, SHARPEN_SHARE = 0.25, 0.4
COIL_COUNTS = (1, 2, 4, 4, 4, 6, 6, 8, 8, 8, 8, 8, 8, 8, 12, 16, 32)


def random_scan(image: Tensor, rng: Rng, coils: int | None = None) -> Tensor:
    """Noise-free k-space [coils, phase, readout] in which bright tissue is 1.

    The object may be wider than the field of view. It is sampled at a lower resolution than it has,
    so it rings as a real one does.
    """
    if rng.random() < SHARPEN_SHARE:  # Scanners smooth the images they store, but not raw data.
        smooth = torch.complex(blur(image.real, 3), blur(image.imag, 3))
        image = image + rng.uniform(0, 0.8) * (image - smooth)
    coil_images = random_coils(rng, coils or int(rng.choice(COIL_COUNTS)), image.shape) * image
    if rng.random() < WRAP_SHARE:
        coil_images = _wrap(coil_images, round(len(image) * rng.uniform(0.6, 0.9) / 8) * 8)
    zoom = rng.uniform(0.6, 1.1) if rng.random() < 0.8 else rng.uniform(0.3, 0.6)
    lines, samples = coil_images.shape[1:]
    lines = min(lines, max(int(lines * zoom / 16), 4) * 16)
    samples = min(samples, max(int(samples * zoom * rng.uniform(1, 1.2) / 8), 8) * 8)
    kspace = crop(to_kspace(coil_images), lines, samples)
    return kspace / bright_level(root_sum_of_squares(to_image(kspace), 0))


def add_noise(kspace: Tensor, rng: Rng, sigma: Tensor | float) -> Tensor:
    return kspace + sigma * complex_normal(rng, *kspace.shape).to(kspace.device)


def _wrap(coil_images: Tensor, lines: int) -> Tensor:
    """Fold what lies outside a narrower field of view back into it."""
    before = (coil_images.shape[1] - lines) // 2
    after = coil_images.shape[1] - lines - before
    folded = coil_images[:, before : before + lines].clone()
    folded[:, lines - before :] += coil_images[:, :before]
    folded[:, :after] += coil_images[:, before + lines :]
    return folded
