"""Cartesian masks, centred: their whole lines, their calibration centre, and what zeros imply."""

import numpy as np
from numpy.typing import NDArray

from recon_core.physics.fourier import centre
from recon_core.types import ComplexArray, InputError, Mask

MIN_CALIBRATION, MAX_CALIBRATION = 6, 32
MIN_KEPT_CENTRE = 12
# Integer receivers measure a true zero now and then. So few do not make a line incomplete.
CHANCE_ZEROS = 0.02


def real_parts(array: ComplexArray) -> NDArray[np.float32]:
    """Each number as two along the last axis, which NumPy tests four times as fast."""
    return np.ascontiguousarray(array, np.complex64).view(np.float32)


def sampling_mask(kspace: ComplexArray) -> Mask:
    """The sampled points [phase, readout] of one slice [coils, phase, readout]."""
    parts = np.any(real_parts(kspace) != 0, axis=0)
    mask = parts[:, ::2] | parts[:, 1::2]
    lines = mask.any(1)
    if lines.any() and mask.any(0).all() and mask[lines].mean() >= 1 - CHANCE_ZEROS:
        mask[lines] = True
    return mask


def has_whole_lines(mask: Mask) -> bool:
    return bool((mask == mask[..., :1]).all())


def full_centre(mask: Mask) -> tuple[int, int]:
    """The size of the fully sampled block at the centre, grown evenly up to a limit."""
    shape, growing = [0, 0], [0, 1]
    if mask[mask.shape[0] // 2, mask.shape[1] // 2]:
        shape = [1, 1]
    while growing and all(shape):
        axis = growing.pop(0)
        shape[axis] += 1
        fits = shape[axis] <= min(MAX_CALIBRATION, mask.shape[axis])
        if fits and mask[centre(mask.shape[0], shape[0]), centre(mask.shape[1], shape[1])].all():
            growing.append(axis)
        else:
            shape[axis] -= 1
    return shape[0], shape[1]


def outside_calibration(mask: Mask) -> Mask:
    """The samples that may be held out. The maps have seen the centre, and the image needs it."""
    outer = mask.copy()
    height, width = np.clip(full_centre(mask), np.minimum(MIN_KEPT_CENTRE, mask.shape), None)
    outer[centre(mask.shape[0], height), centre(mask.shape[1], width)] = False
    return outer


def calibration_shape(mask: Mask, coils: int) -> tuple[int, int]:
    """The fully sampled centre, if it is large enough to give coil maps."""
    shape = full_centre(mask)
    needed = [min(size, MIN_CALIBRATION if coils > 1 else 1) for size in mask.shape]
    if shape[0] < needed[0] or shape[1] < needed[1]:
        raise InputError(
            f"the fully sampled centre of k-space is {shape[0]} × {shape[1]} samples, and coil "
            f"maps need {needed[0]} × {needed[1]}: acquire calibration lines"
        )
    return shape
