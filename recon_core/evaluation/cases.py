"""Slices with a known image, and the accelerated scans that are made from them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from recon_core.physics.fourier import root_sum_of_squares, to_image
from recon_core.simulation import masks
from recon_core.types import ComplexArray, InputError, Mask, Measurements

Magnitude = NDArray[np.float32]
PAPER_MASKS = ("gaussian4", "gaussian8", "uniform4", "uniform8", "2d-gaussian4", "2d-gaussian8")
MASK_NAME = re.compile(r"(gaussian|uniform|random|2d-gaussian)([1-9]\d?)")
CALIBRATION_BLOCK = 24
MASK_SEED, NOISE_SEED = 0, 1


@dataclass(frozen=True)
class Case:
    """One fully sampled slice [coils, phase, readout], and its noise covariance if measured."""

    name: str
    domain: str
    kspace: ComplexArray
    noise: ComplexArray | None = None

    @cached_property
    def truth(self) -> Magnitude:
        """The root sum of squares of all its data."""
        coils = to_image(torch.from_numpy(self.kspace).to(torch.complex128))
        return root_sum_of_squares(coils, 0).float().numpy()

    def measure(self, mask: str, noise: float = 0.0) -> Measurements:
        """A scan with that mask, and added noise whose σ is that share of bright tissue."""
        sigma = noise * np.percentile(self.truth, 99)
        real, imaginary = np.random.default_rng(NOISE_SEED).normal(size=(2, *self.kspace.shape))
        noisy = self.kspace + sigma * (real + 1j * imaginary) * self.kspace.any(0)
        sampled = (noisy * make_mask(mask, self.kspace.shape[1:])).astype(np.complex64)
        covariance = self.noise
        if covariance is not None:
            covariance = (covariance + 2 * sigma**2 * np.eye(len(covariance))).astype(np.complex64)
        return Measurements(sampled[None], noise=covariance)


def parse_mask(name: str) -> tuple[str, int]:
    """The kind and the acceleration of a mask such as "gaussian4"."""
    if not (match := MASK_NAME.fullmatch(name)):
        raise InputError(
            f"there is no mask '{name}'; write gaussian, uniform, random or 2d-gaussian, "
            "then the acceleration, as in gaussian4"
        )
    return match[1], int(match[2])


def make_mask(name: str, shape: tuple[int, ...]) -> Mask:
    """A centred mask that broadcasts to [phase, readout]. It depends on nothing else."""
    kind, acceleration = parse_mask(name)
    rng, lines = np.random.default_rng(MASK_SEED), shape[0]
    if kind == "2d-gaussian":
        block = min(CALIBRATION_BLOCK, min(shape) // 4)
        return masks.gaussian_points(rng, (lines, shape[1]), acceleration, block)
    calibration = min(masks.calibration_lines(lines, acceleration), lines)
    if kind == "uniform":
        return masks.uniform_lines(lines, acceleration, calibration)[:, None]
    if kind == "random":
        return masks.gaussian_lines(rng, lines, acceleration, calibration, np.inf)[:, None]
    return masks.gaussian_lines(rng, lines, acceleration, calibration)[:, None]
