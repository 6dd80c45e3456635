"""Centred orthonormal Fourier transforms. The centre of an axis of N points is index N // 2."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", Tensor, np.ndarray)
PLANE = (-2, -1)


def to_kspace(image: Tensor, axes: tuple[int, ...] = PLANE) -> Tensor:
    shifted = torch.fft.ifftshift(image, axes)
    return torch.fft.fftshift(torch.fft.fftn(shifted, dim=axes, norm="ortho"), axes)


def to_image(kspace: Tensor, axes: tuple[int, ...] = PLANE) -> Tensor:
    shifted = torch.fft.ifftshift(kspace, axes)
    return torch.fft.fftshift(torch.fft.ifftn(shifted, dim=axes, norm="ortho"), axes)


def centre(size: int, width: int) -> slice:
    """The `width` indices around the centre of an axis."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def crop(array: Array, height: int, width: int) -> Array:
    """The centre of the last two axes."""
    return array[..., centre(array.shape[-2], height), centre(array.shape[-1], width)]


def power(array: Tensor) -> Tensor:
    """|z|², without the square root that `abs` takes."""
    return (array * array.conj()).real


def root_sum_of_squares(array: Tensor, axis: int = 1) -> Tensor:
    return power(array).sum(axis).sqrt()
