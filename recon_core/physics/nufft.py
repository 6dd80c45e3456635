"""The non-uniform Fourier transform, by FINUFFT, scaled and centred as `fourier` has it.

Points are [samples, 2], in cycles per field of view along the image's two axes.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon_core.types import ComplexArray

Floats = NDArray[np.float32]
# Each batch has its own thread, and with more the sums would round by chance.
OPTIONS: dict[str, Any] = {"eps": 1e-4, "nthreads": 1}
DENSITY_ITERATIONS = 8


def to_points(images: ComplexArray, points: Floats) -> ComplexArray:
    """[..., samples] from [..., height, width]."""
    import finufft

    shape = images.shape[-2:]
    stack = np.ascontiguousarray(images.reshape(-1, *shape), np.complex64)
    samples = finufft.nufft2d2(*_angles(points, shape), stack, isign=-1, **OPTIONS)
    return samples.reshape(*images.shape[:-2], -1) / (shape[0] * shape[1]) ** 0.5


def to_grid(samples: ComplexArray, points: Floats, shape: tuple[int, int]) -> ComplexArray:
    """The adjoint of `to_points`."""
    import finufft

    stack = np.ascontiguousarray(samples.reshape(-1, len(points)), np.complex64)
    images = finufft.nufft2d1(*_angles(points, shape), stack, shape, isign=1, **OPTIONS)
    return images.reshape(*samples.shape[:-1], *shape) / (shape[0] * shape[1]) ** 0.5


def point_spread(weights: Floats, points: Floats, shape: tuple[int, int]) -> ComplexArray:
    """What weighted samples make of one pixel, at every offset, on a centred grid twice as wide."""
    doubled = (2 * shape[0], 2 * shape[1])
    spread = to_grid(weights.astype(np.complex64), 2 * points, doubled)
    return spread * (2 / (shape[0] * shape[1]) ** 0.5)


def density_weights(points: Floats, shape: tuple[int, int]) -> Floats:
    """Each sample's share of a cell of k-space: 1 alone, and less in a crowd (Pipe and Menon)."""
    return _density_weights(np.asarray(points, np.float32).tobytes(), shape)


@lru_cache(maxsize=16)
def _density_weights(content: bytes, shape: tuple[int, int]) -> Floats:
    """The kernel is sinc², which a triangular window gives. It leaves a full grid at 1."""
    points = np.frombuffer(content, np.float32).reshape(-1, 2)
    rows, columns = (1 - abs(np.arange(-size, size, dtype=np.float32)) / size for size in shape)
    window = np.outer(rows, columns) * (2 * (shape[0] * shape[1]) ** 0.5)
    weights = np.ones(len(points), np.float32)
    for _ in range(DENSITY_ITERATIONS):
        weights /= to_points(point_spread(weights, points, shape) * window, 2 * points).real
    return weights


def _angles(points: Floats, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    rows, columns = np.ascontiguousarray((points * (2 * np.pi) / shape).T, np.float32)
    return rows, columns
