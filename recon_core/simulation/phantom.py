"""A drawn head, for the demo and for tests. No prior has trained on it."""

import numpy as np
import torch
from torch import Tensor

from recon_core.physics.fourier import crop, root_sum_of_squares, to_image, to_kspace
from recon_core.simulation.coil_arrays import random_coils
from recon_core.simulation.fields import bright_level, grid, smooth_fields
from recon_core.simulation.scans import add_noise
from recon_core.types import ComplexArray


def head_kspace(
    slices: int, coils: int, shape: tuple[int, int], noise: float, seed: int = 0
) -> ComplexArray:
    """Fully sampled [slices, coils, *shape]. `noise` is σ as a fraction of bright tissue."""
    rng = np.random.default_rng(seed)
    fine = (shape[0] * 3 // 2, shape[1] * 3 // 2)
    maps = random_coils(rng, coils, fine) * torch.exp(1j * smooth_fields(rng, 1, fine, 3))
    folds = smooth_fields(rng, 2, fine, 26)
    kspace = np.empty((slices, coils, *shape), np.complex64)
    for index, height in enumerate(np.linspace(-0.4, 0.4, slices + 2)[1:-1]):
        turn = 4 * float(height)
        head = _head(float(height), folds[0] * np.cos(turn) + folds[1] * np.sin(turn))
        clean = crop(to_kspace(maps * head), *shape)
        clean = clean / bright_level(root_sum_of_squares(to_image(clean), 0))
        kspace[index] = add_noise(clean, rng, noise).numpy()
    return kspace


def _head(height: float, folds: Tensor) -> Tensor:
    """An axial slice with T1 contrast: scalp, skull, folded cortex, ventricles and a lesion."""
    rows, columns = grid(*folds.shape)
    radius = torch.hypot(rows / 0.9, columns / (0.72 + 0.05 * rows)) / (1 - height**2) ** 0.5
    image = torch.zeros_like(folds)
    for edge, brightness in ((1.0, 0.5), (0.985, 1.0), (0.945, 0.1), (0.89, 0.18), (0.87, 0.72)):
        image[radius < edge] = brightness
    brain = radius < 0.87
    # Sulci follow the zero crossings of the folds, and close up with depth.
    sulcus = torch.minimum(folds.abs(), 9 * columns.abs()) + 4 * (0.68 - radius).clamp(min=0)
    image[brain & ((sulcus < 0.42) | (radius > 0.835))] = 0.48
    image[brain & (sulcus < 0.09)] = 0.18
    bend = columns.abs() - 0.07 - 0.9 * rows**2
    image[torch.hypot(rows / 0.3, bend / (0.05 + 0.04 * height)) < 1] = 0.15
    image[torch.hypot(rows + 0.05, (columns - 0.3) * 1.1) < 0.03] = 0.95
    return image
