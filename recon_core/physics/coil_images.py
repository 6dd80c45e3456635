"""From a method's solution to pixels: put the samples back in each coil, interpolate, combine."""

from typing import NamedTuple

import torch
from torch import Tensor

from recon_core.physics.fourier import power, resampled, root_sum_of_squares
from recon_core.physics.problem import Problem
from recon_core.types import Denoising, OutputGrid

# Up to this noise level every measured sample is kept as it is, with its natural texture.
NATURAL_NOISE = 0.012
# The share of the signal that estimated maps leave unexplained in a good scan.
MODEL_ERROR = 0.03


class CoilImages(NamedTuple):
    """What a method makes of a problem, in the problem's units.

    Attributes:
        coils: [batch, coils, readout, phase].
        phase: The complex image whose phase the result takes, [batch, readout, phase].
        chi_square: As in `Result`, [batch]. None for a method without a model of the data.
    """

    coils: Tensor
    phase: Tensor
    chi_square: Tensor | None = None


def coil_images(problem: Problem, x: Tensor, denoising: Denoising | None = None) -> CoilImages:
    """Each coil's image of x, with what x leaves unexplained of the measured samples.

    With `denoising`, noise beyond that of a good scan is left out.
    """
    encoding = problem.encoding
    coils = encoding.expand(x)
    residual = problem.data - encoding.sample(coils)
    unexplained = power(residual).sum(2, keepdim=True)  # of each line of each coil
    counts = encoding.measured(torch.ones_like(residual[:, :1])).real.sum(2, keepdim=True)
    variance = problem.noise.reshape(-1, 1, 1, 1) ** 2
    if denoising:
        # Wiener's gain, with noise up to the natural level as signal.
        excess = (variance - NATURAL_NOISE**2).clamp(min=0)
        residual = residual * (1 - 2 * excess * counts / (unexplained + 1e-30)).clamp(min=0)
    expected = 2 * variance * counts + MODEL_ERROR**2 * power(problem.data).sum(2, keepdim=True)
    return CoilImages(
        coils + encoding.zero_fill(residual),
        encoding.maps[:, 0, 0] * x[:, 0],
        unexplained.sum((1, 2, 3)) / expected.sum((1, 2, 3)),
    )


def combine(images: CoilImages, scale: Tensor, grid: OutputGrid) -> Tensor:
    """The complex images [batch, phase, readout] on the grid, as the root sum of squares.

    Each coil is interpolated on its own. The combined image has no band limit: where its phase
    jumps, interpolation would draw a dark line.
    """

    def on_grid(image: Tensor) -> Tensor:
        return resampled(resampled(image, grid.readout, -2), grid.phase, -1)

    magnitude = root_sum_of_squares(on_grid(images.coils)) * scale[:, None, None]
    return torch.polar(magnitude, on_grid(images.phase).angle()).mT
