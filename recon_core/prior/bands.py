"""FPC's filter: separate gains for the low and the high Fourier band of a skip connection."""

import math
from functools import lru_cache

import torch
from torch import Tensor

BAND_EDGE = 0.25  # of the Nyquist frequency, along each axis


@lru_cache(maxsize=256)
def _low_band_basis(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Orthonormal cosines and sines up to the band's edge, [waves, size]."""
    with torch.inference_mode(False):
        frequencies = torch.arange(1, int(BAND_EDGE * size / 2) + 1)
        angles = torch.outer(frequencies, torch.arange(size)) * (2 * math.pi / size)
        waves = torch.cat([torch.full((1, size), 0.5**0.5), angles.cos(), angles.sin()])
        return (waves * (2 / size) ** 0.5).to(device, dtype)


def low_band(features: Tensor) -> Tensor:
    """The low band of [batch, channels, height, width].

    The band holds few waves, so projecting on them is cheaper than an FFT, and works in bfloat16.
    """
    batch, channels, height, width = features.shape
    rows = _low_band_basis(height, features.dtype, features.device)
    columns = _low_band_basis(width, features.dtype, features.device)
    low = rows @ features.permute(0, 2, 3, 1).reshape(batch, height, -1)
    low = columns.T @ (columns @ low.reshape(-1, width, channels))
    low = rows.T @ low.reshape(batch, len(rows), -1)
    return low.reshape(batch, height, width, channels).permute(0, 3, 1, 2)


def scale_bands(features: Tensor, gains: Tensor) -> Tensor:
    """α · low + β · high, for gains (α, β) of shape [2] or [batch, 2]."""
    alpha, beta = gains.reshape(-1, 2, 1, 1, 1).unbind(1)
    # Gains are applied as offsets from 1, which bfloat16 resolves far more finely.
    scaled = torch.addcmul(features, (beta - 1).to(features.dtype), features)
    return torch.addcmul(scaled, (alpha - beta).to(features.dtype), low_band(features))
