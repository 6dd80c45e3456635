"""ESPIRiT (Uecker et al., 2014) with two sets of maps, solved on a coarse grid.

The first set is found by power iteration from the low-resolution coil images. That is fast, and it
moves the image's smooth phase into the maps, so the prior sees a nearly real image. The second set
holds what one cannot: tissue that wraps around, and errors of the first.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from recon_core.physics.compression import principal_components
from recon_core.physics.fourier import power

KERNEL = 5
THRESHOLD = 0.02  # of the largest singular value
GRID = 64
ITERATIONS = 8


def espirit(
    calibration: Tensor, shape: tuple[int, int], noise: Tensor, threshold: float = THRESHOLD
) -> tuple[Tensor, Tensor]:
    """Orthonormal maps [batch, 2, coils, *shape] and their eigenvalues [batch, 2, *shape].

    `calibration` is centred k-space [batch, coils, height, width], and `noise` its σ, [batch].
    """
    device = calibration.device
    operator = _image_operator(calibration, shape, noise, threshold)
    rows, columns = (
        _low_pass(size, width, device)
        for size, width in zip(shape, calibration.shape[-2:], strict=True)
    )
    first, first_value = _dominant(operator, rows @ calibration @ columns.T)
    deflated = operator - (first * first_value[:, None])[:, :, None] * first[:, None].conj()
    second, second_value = _dominant(deflated, deflated[:, :, min(1, first.shape[1] - 1)])

    rows, columns = (_interpolation(size, device) for size in shape)
    values = rows @ torch.stack([first_value, second_value], 1) @ columns.T
    maps = _upsample(torch.stack([first, second], 1), rows, columns)
    first = _unit(maps[:, 0])
    second = _unit(maps[:, 1] - first * (first.conj() * maps[:, 1]).sum(1, keepdim=True))
    if first.shape[1] == 1:
        second = torch.zeros_like(second)
    return torch.stack([first, second], 1), values.clamp(0, 1)


def spread(eigenvalues: Tensor, learned: Tensor | float = 0.0) -> Tensor:
    """About 1 where a map set holds signal and near 0 elsewhere, as the network corrects it."""
    return functional.softplus(6 * (eigenvalues - 0.9) + learned)


def signal_spread(eigenvalues: Tensor) -> Tensor:
    """The spread without a network to correct it, which is stricter with the second set."""
    second = 0.3 * functional.softplus(20 * (eigenvalues[:, 1] - 0.9))
    return torch.stack([spread(eigenvalues[:, 0]), second], 1)


def _image_operator(
    calibration: Tensor, shape: tuple[int, int], noise: Tensor, threshold: float
) -> Tensor:
    """The projection on the signal's subspace at each grid point, [batch, coils, coils, *grid]."""
    batch, coils = calibration.shape[:2]
    height, width = (min(KERNEL, (size + 1) // 2) for size in calibration.shape[-2:])
    patches = calibration.unfold(2, height, 1).unfold(3, width, 1)
    patches = patches.permute(0, 1, 4, 5, 2, 3).reshape(batch, coils * height * width, -1)
    energies, kernels = principal_components(patches)
    singular = energies.clamp(min=0).sqrt()
    # Noise alone gives singular values up to this edge (Marchenko and Pastur).
    noise_edge = noise[:, None] * 2**0.5 * sum(size**0.5 for size in patches.shape[1:])
    floor = noise_edge.clamp(threshold * singular[:, -1:], 0.25 * singular[:, -1:])
    projector = (kernels * (singular > floor)[:, None]) @ kernels.mH / (height * width)
    projector = projector.reshape(batch, coils, height, width, coils, height, width)
    rows = _offset_waves(shape[0], height, calibration.device)
    columns = _offset_waves(shape[1], width, calibration.device)
    projector = projector.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, coils, coils, height**2, -1)
    return rows @ projector @ columns.T


def _dominant(operator: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
    """Power iteration at each grid point: the unit vector and its eigenvalue."""
    for _ in range(ITERATIONS):
        unit = _unit(vector)
        vector = operator[:, :, 0] * unit[:, 0, None]
        for coil in range(1, unit.shape[1]):
            vector.addcmul_(operator[:, :, coil], unit[:, coil, None])
    return _unit(vector), power(vector).sum(1).sqrt()


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (power(vectors).sum(1, keepdim=True) + 1e-30).rsqrt().to(vectors.dtype)


def _upsample(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    wide = torch.view_as_real(maps @ columns.T.to(maps.dtype))
    return torch.view_as_complex((rows @ wide.flatten(-2)).unflatten(-1, (-1, 2)))


def _waves(size: int, frequencies: Tensor) -> Tensor:
    """Plane waves at the coarse grid's points, [points, frequencies]."""
    points = min(size, GRID)
    positions = torch.arange(points) / points - (size // 2) / size
    return torch.exp(2j * math.pi * torch.outer(positions, frequencies))


@lru_cache(maxsize=64)
def _offset_waves(size: int, kernel: int, device: torch.device) -> Tensor:
    """A wave for the offset between each pair of kernel points."""
    taps = torch.arange(kernel)
    return _waves(size, (taps[:, None] - taps).flatten()).to(device)


@lru_cache(maxsize=64)
def _low_pass(size: int, width: int, device: torch.device) -> Tensor:
    """The Hann-windowed transform from calibration samples to the coarse grid."""
    frequencies = torch.arange(width) - width // 2
    window = torch.cos(math.pi * frequencies / (width + 1)) ** 2
    return (_waves(size, frequencies) * window).to(device)


@lru_cache(maxsize=64)
def _interpolation(size: int, device: torch.device) -> Tensor:
    """Periodic cubic (Catmull-Rom) interpolation from the coarse grid, [size, points]."""
    points = min(size, GRID)
    offsets = torch.arange(size)[:, None] * (points / size) - torch.arange(points)
    d = ((offsets + points / 2) % points - points / 2).abs()
    near, far = (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return torch.where(d < 1, near, far * (d < 2)).to(device)
