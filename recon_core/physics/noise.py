"""Noise: whitening from a measured covariance, or its level from the data alone."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recon_core.physics.compression import principal_components
from recon_core.types import InputError

OUTER_SHARE = 0.25
MIN_SAMPLES = 16  # Fewer come from a matrix so small that all of it is signal.
DEAD_CHANNEL = 1e-5  # of the strongest noise variance


def whitening(covariance: Tensor) -> tuple[Tensor, float]:
    """A matrix that makes the coils' noise white, and the σ of its real part afterwards.

    The matrix keeps the mean noise variance, and so the data's units. It drops dead channels, which
    an exact inverse would amplify without bound.
    """
    variances, directions = torch.linalg.eigh(covariance.to(torch.complex128))
    if not variances[-1] > 0:
        raise InputError("the noise covariance is zero or negative")
    alive = variances > DEAD_CHANNEL * variances[-1]
    mean = variances[alive].mean()
    gains = torch.where(alive, (mean / variances).sqrt(), 0)
    return ((directions * gains) @ directions.mH).to(torch.complex64), float(mean / 2) ** 0.5


def outer_samples(radii: NDArray[np.floating]) -> Tensor:
    """The flat indices of the samples that lie farthest out. A radius of 0 is no sample."""
    count = max(1, int(OUTER_SHARE * np.count_nonzero(radii)))
    return torch.from_numpy(np.argpartition(radii.ravel(), -count)[-count:])


def estimate_noise(samples: Tensor) -> Tensor:
    """The σ of the noise's real part, [batch], from outer k-space [batch, coils, samples].

    What signal remains there gathers in the larger eigenvalues of the coil covariance. Eigenvalues
    of zero belong to dead or copied channels, and say nothing of the noise.
    """
    if samples.shape[-1] < MIN_SAMPLES:
        return torch.zeros(len(samples), device=samples.device)
    variances = principal_components(samples)[0] / samples.shape[-1]
    alive = variances > DEAD_CHANNEL * variances[:, -1:]
    smaller_half = alive & (alive.cumsum(1) <= (alive.sum(1, keepdim=True) // 2).clamp(min=1))
    return ((variances * smaller_half).sum(1) / smaller_half.sum(1).clamp(min=1) / 2).sqrt()
