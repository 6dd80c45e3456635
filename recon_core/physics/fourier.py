"""Centred orthonormal Fourier transforms. The centre of an axis of N points is index N // 2.

They take NumPy arrays or tensors, and load torch only for a tensor.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from recon_core.types import Extent

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", "Tensor", np.ndarray)
Axes = int | tuple[int, ...]
PLANE = (-2, -1)


def to_kspace(image: Array, axes: Axes = PLANE) -> Array:
    fft = _library(image)
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), None, axes, "ortho"), axes)


def to_image(kspace: Array, axes: Axes = PLANE) -> Array:
    fft = _library(kspace)
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), None, axes, "ortho"), axes)


def to_pixels(kspace: Array, extent: Extent, axis: int) -> Array:
    """The image along one axis, at the wanted spacing and extent, and at unchanged brightness."""
    size = kspace.shape[axis]
    image = resized(to_image(resized(kspace, extent.padded, axis), axis), extent.pixels, axis)
    return image if extent.padded == size else image * (extent.padded / size) ** 0.5


def resampled(image: Array, extent: Extent, axis: int) -> Array:
    """The image along one axis at another spacing and extent, by Fourier interpolation."""
    if extent.padded == image.shape[axis]:
        return resized(image, extent.pixels, axis)
    return to_pixels(to_kspace(image, axis), extent, axis)


def centre(size: int, width: int) -> slice:
    """The `width` indices around the centre of an axis."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def crop(array: Array, height: int, width: int) -> Array:
    """The centre of the last two axes."""
    return array[..., centre(array.shape[-2], height), centre(array.shape[-1], width)]


def resized(array: Array, size: int, axis: int) -> Array:
    """Cropped, or padded with zeros, about the centre of one axis."""
    before: Any = (slice(None),) * (axis % array.ndim)
    length = array.shape[axis]
    if size <= length:
        return array[(*before, centre(length, size))]
    shape = list(array.shape)
    shape[axis] = size
    if isinstance(array, np.ndarray):
        padded = np.zeros(shape, array.dtype)
    else:
        padded = array.new_zeros(shape)
    padded[(*before, centre(size, length))] = array
    return padded


def power(array: "Tensor") -> "Tensor":
    """|z|², without the square root that `abs` takes."""
    return (array * array.conj()).real


def root_sum_of_squares(array: "Tensor", axis: int = 1) -> "Tensor":
    return power(array).sum(axis).sqrt()


def _library(array: Array) -> Any:
    """Both take the same arguments in the same order."""
    return import_module("scipy.fft" if isinstance(array, np.ndarray) else "torch.fft")
