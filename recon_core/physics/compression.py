"""Coil compression by principal components."""

import torch
from torch import Tensor

SMALL_MATRIX = 160 * 160


def virtual_coils(coils: int, pixels: int) -> int:
    """How many virtual coils to keep. Small matrices can afford more, and need them more."""
    return min(coils, 16 if pixels <= SMALL_MATRIX else 12)


def column_coils(pixels: int) -> int:
    """How many of those to keep in any one column."""
    return 8 if pixels <= SMALL_MATRIX else 6


def compression(samples: Tensor, keep: int) -> Tensor:
    """From [..., coils, samples], the orthonormal rows [..., keep, coils], strongest first."""
    directions = torch.linalg.eigh(samples @ samples.mH).eigenvectors
    return directions.flip(-1)[..., :keep].mH
