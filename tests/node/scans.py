"""Tiny scans, made without torch."""

import numpy as np

from adapters.mrd.compose import compose
from adapters.scan import Identity, Protocol, Scanner


def tiny_scan(seed=0, *, patient=None, protocol=None, scanner=None, slices=2, noise=0.01, size=32):
    """An ellipse through 4 coils, 2× accelerated. Each seed is another scan of another patient."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    coils = [np.exp(1j * a - (x - np.cos(a)) ** 2 - (y - np.sin(a)) ** 2) for a in (0, 2, 3, 5)]
    images = np.tile(np.array(coils) * (x**2 + 2 * y**2 < 0.7), (slices, 1, 1, 1))
    images += noise * (rng.normal(size=images.shape) + 1j * rng.normal(size=images.shape))
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, (2, 3)), norm="ortho"), (2, 3))
    lines = np.arange(size)
    kspace[:, :, (lines % 2 == 1) & (abs(lines - size // 2) > 7)] = 0
    return compose(
        kspace.astype(np.complex64),
        identity=patient or Identity(f"MRN{seed:04}", f"Zyxwell^Patient{seed}"),
        scanner=scanner or Scanner(station="MR1"),
        protocol=protocol or Protocol(name="t2_tra"),
    )


def stream_of(raw):
    return b"".join(message for _, message in raw.messages())
