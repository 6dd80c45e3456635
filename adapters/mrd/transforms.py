"""Centred Fourier transforms along one axis. The centre is index N // 2 throughout."""

import numpy as np
from scipy import fft

from adapters.mrd.grid import Axis
from recon_core.types import ComplexArray


def resized(array: ComplexArray, size: int, axis: int) -> ComplexArray:
    """Cropped or padded with zeros about the centre."""
    start = array.shape[axis] // 2 - size // 2
    if size <= array.shape[axis]:
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size),)]
    widths = [(0, 0)] * array.ndim
    widths[axis] = (-start, size - array.shape[axis] + start)
    return np.pad(array, widths)


def to_image(kspace: ComplexArray, axis: int) -> ComplexArray:
    shifted = fft.ifftshift(kspace, axis)
    return fft.fftshift(fft.ifft(shifted, axis=axis, norm="ortho", overwrite_x=True), axis)


def to_kspace(image: ComplexArray, axis: int) -> ComplexArray:
    shifted = fft.ifftshift(image, axis)
    return fft.fftshift(fft.fft(shifted, axis=axis, norm="ortho", overwrite_x=True), axis)


def to_pixels(kspace: ComplexArray, along: Axis, axis: int) -> ComplexArray:
    """The image along one axis, at the wanted spacing and extent, and at unchanged brightness."""
    image = resized(to_image(resized(kspace, along.padded, axis), axis), along.pixels, axis)
    return image if along.padded == along.size else image * (along.padded / along.size) ** 0.5


def resampled(image: ComplexArray, along: Axis, axis: int) -> ComplexArray:
    if along.padded == along.size:
        return resized(image, along.pixels, axis)
    return to_pixels(to_kspace(image, axis), along, axis)
