"""Coil compression by principal components."""

import torch
from torch import Tensor

SMALL_MATRIX = 160 * 160
MAX_CUSOLVER_BATCH = 8192  # It fails near 32,000 matrices.


def virtual_coils(coils: int, pixels: int, bands: int = 1) -> int:
    """How many virtual coils to keep. Small matrices can afford more, and need them more."""
    return min(coils, _for_bands(16 if pixels <= SMALL_MATRIX else 12, bands))


def column_coils(pixels: int, bands: int = 1) -> int:
    """How many of those to keep in any one column."""
    return _for_bands(8 if pixels <= SMALL_MATRIX else 6, bands)


def _for_bands(count: int, bands: int) -> int:
    """Slices that lie far apart are seen by other coils, so each further one adds half as many."""
    return count * (1 + bands) // 2


def principal_components(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues and the eigenvectors of X X^H, for X of [..., size, samples]."""
    gram = samples @ samples.mH
    if not gram.is_cuda:
        return torch.linalg.eigh(gram)
    # In single precision, some builds of cuSOLVER silently give wrong vectors for a batch.
    parts = gram.to(torch.complex128).reshape(-1, *gram.shape[-2:]).split(MAX_CUSOLVER_BATCH)
    values, vectors = map(torch.cat, zip(*map(torch.linalg.eigh, parts), strict=True))
    return values.float().view(gram.shape[:-1]), vectors.to(gram.dtype).reshape(gram.shape)


def compression(samples: Tensor, keep: int) -> Tensor:
    """From [..., coils, samples], the orthonormal rows [..., keep, coils], strongest first."""
    directions = principal_components(samples)[1]
    return directions.flip(-1)[..., :keep].mH
