"""Small simulated scans and image measures."""

import numpy as np

from recon_core import Measurements
from recon_core.runtime.reading import read_batch
from recon_core.simulation import head_kspace
from recon_core.simulation.masks import uniform_lines


def coil_images(kspace):
    shifted = np.fft.ifftshift(kspace, (-2, -1))
    return np.fft.fftshift(np.fft.ifft2(shifted, norm="ortho"), (-2, -1))


def rss(kspace):
    return np.linalg.norm(coil_images(kspace), axis=1)


def scan(shape=(64, 56), coils=6, slices=1, noise=0.01, acceleration=3, calibration=14, seed=0):
    """Undersampled k-space, and the noise-free image."""
    mask = uniform_lines(shape[0], acceleration, min(calibration, shape[0]))
    kspace = head_kspace(slices, coils, shape, noise, seed) * mask[:, None]
    return kspace, rss(head_kspace(slices, coils, shape, 0.0, seed))


def batch_of(kspace, noise=None):
    return read_batch(Measurements(kspace, noise=noise))


def psnr(image, truth):
    inside = truth > 0.08 * truth.max()
    return 10 * np.log10(truth.max() ** 2 / np.mean((np.abs(image) - truth)[inside] ** 2))
