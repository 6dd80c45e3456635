"""Random numbers and random smooth fields for the simulation."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def normal(rng: Rng, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def complex_normal(rng: Rng, *shape: int) -> Tensor:
    """Noise of standard deviation 1 in each of the real and the imaginary part."""
    return torch.view_as_complex(normal(rng, *shape, 2))


def grid(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Coordinates from −1 to 1, as a column and a row."""
    return torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width)[None]


def smooth_fields(rng: Rng, count: int, shape: tuple[int, ...], waves: int) -> Tensor:
    """[count, height, width] of about unit variance, with up to `waves` half periods per side."""
    rows, columns = (
        torch.outer(torch.linspace(0, math.pi, size), torch.arange(waves + 1))
        .add(torch.from_numpy(rng.uniform(0, 2 * math.pi, waves + 1)).float())
        .cos()
        for size in shape
    )
    return rows @ normal(rng, count, waves + 1, waves + 1) @ columns.T * (2 / (waves + 1))


def blur(image: Tensor, width: int) -> Tensor:
    """A box blur of odd width, along the last two axes."""
    size = (1,) * (image.ndim - 2) + (width, width)
    return torch.from_numpy(ndimage.uniform_filter(image.numpy(), size, mode="constant"))


def bright_level(magnitude: Tensor) -> float:
    """The 99th percentile, which the prior takes as 1."""
    return max(float(np.percentile(magnitude[..., ::2, ::2].numpy(), 99)), 1e-12)
