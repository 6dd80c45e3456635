"""Simple objects, coils and sampling patterns."""

import numpy as np


def positions(shape):
    return np.meshgrid(*((np.arange(n) - n // 2) / n for n in shape), indexing="ij")


def picture(shape):
    """A soft ball with a bright spot off its centre, so that every flip changes it."""
    axes = positions(shape)
    ball = 1 / (1 + np.exp(60 * (np.sqrt(sum(a**2 for a in axes)) - 0.36)))
    spot = np.exp(-sum((a - c) ** 2 for a, c in zip(axes, (0.1, -0.15, 0.2), strict=False)) / 0.01)
    return ball * (1 + spot)


def coil_kspace(image, coils):
    """[coils, ...] through smooth coils whose root sum of squares is 1."""
    axes = positions(image.shape)
    angles = 2 * np.pi * (np.arange(coils) + 0.3) / coils
    maps = np.array(
        [
            np.exp(
                sum(
                    (2 + 1j) * np.cos(angle * (1 + n // 2) + n * np.pi / 2) * a
                    for n, a in enumerate(axes)
                )
                + 1j * angle
            )
            for angle in angles
        ]
    )
    data = image * maps / np.linalg.norm(maps, axis=0)
    over = tuple(range(1, data.ndim))
    kspace = np.fft.fftshift(
        np.fft.fftn(np.fft.ifftshift(data, over), axes=over, norm="ortho"), over
    )
    return kspace.astype(np.complex64)


def centre(size, width):
    return np.abs(np.arange(size) - size // 2 + 0.25) < width / 2


def lattice(size, step, width=0, shift=0):
    return ((np.arange(size) - size // 2 - shift) % step == 0) | centre(size, width)


def noisy(kspace, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    return (kspace + sigma * noise).astype(np.complex64)
