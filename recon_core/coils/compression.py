"""Coil compression by principal components."""

import torch
from torch import Tensor

SMALL_MATRIX = 160 * 160


def virtual_coils(coils: int, pixels: int) -> int:
    """How many virtual coils to keep. Small matrices can afford more, and need them more."""
    return min(coils, 16 if pixels <= SMALL_MATRIX else 12)


def compression(samples: Tensor, keep: int) -> Tensor:
    """From [batch, coils, samples], the orthonormal rows [batch, keep, coils], strongest first."""
    directions = torch.linalg.eigh(samples @ samples.mH).eigenvectors
    return directions.flip(-1)[..., :keep].mH
