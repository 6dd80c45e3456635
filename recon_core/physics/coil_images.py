"""From a method's solution to pixels: put the samples back in each coil, interpolate, combine."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from recon_core.physics.covariance import PriorCovariance
from recon_core.physics.espirit import signal_spread
from recon_core.physics.fourier import centre, power, resampled, root_sum_of_squares
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.physics.trajectories import TrajectoryEncoding
from recon_core.types import Denoising, OutputGrid

# The noise level up to which every measured sample is kept as it is, with its natural texture.
KEPT_NOISE = {"low": math.inf, "medium": 0.012, "high": 0.0}
# Low denoising also lets the coils fill the lines between, with their noise, where they can.
LOW_GAMMA, LOW_CG_STEPS = 30.0, 6
# The share of the signal that estimated maps leave unexplained in a good scan.
# Off the grid, a nominal trajectory, off-resonance and the approach to a steady state add to it.
MODEL_ERROR, TRAJECTORY_ERROR = 0.03, 0.1
DIM_FRAME = 0.5  # of the brightness of its slice's strongest
MIN_SAMPLE_POWER = 10  # times that of the noise
NEUTRAL_SAMPLES = 50  # They count as 1, so that a slice with next to no signal is normal.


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

    `denoising` says how much of the noise in those is left out. None is ever added.
    """
    encoding = problem.encoding
    if denoising == "low":
        gamma, spread = problem.noise.new_full((), LOW_GAMMA), signal_spread(problem.eigenvalues)
        x = fit_data(problem, x, gamma, LOW_CG_STEPS, PriorCovariance(spread))
    coils = encoding.expand(x)
    residual = problem.data - encoding.sample(coils)
    chi_square = _chi_square(problem, x, residual)
    if denoising:
        residual = residual * _kept_share(problem, residual, KEPT_NOISE[denoising])
    phase = encoding.maps[:, 0, 0] * x[:, 0]
    return CoilImages(coils + encoding.zero_fill(residual), phase, chi_square)


def combine(images: CoilImages, scale: Tensor, grid: OutputGrid, bands: int = 1) -> Tensor:
    """The complex images [batch × bands, phase, readout] on the grid, as the root sum of squares.

    Each coil is interpolated on its own. The combined image has no band limit: where its phase
    jumps, interpolation would draw a dark line.
    """

    def on_grid(image: Tensor) -> Tensor:
        apart = image.unflatten(-1, (bands, -1)).movedim(-2, 1).flatten(0, 1)
        return resampled(resampled(apart, grid.readout, -2), grid.phase, -1)

    scale = scale[:, None].expand(-1, bands).reshape(-1, 1, 1)
    magnitude = root_sum_of_squares(on_grid(images.coils)) * scale
    return torch.polar(magnitude, on_grid(images.phase).angle()).mT


def _kept_share(problem: Problem, residual: Tensor, kept_noise: float) -> Tensor:
    """Wiener's gain for each line of each coil, with noise up to `kept_noise` as signal."""
    squared_norm = power(residual).sum(2, keepdim=True)
    count = problem.encoding.measured(torch.ones_like(residual[:, :1])).real.sum(2, keepdim=True)
    excess = (problem.noise.reshape(-1, 1, 1, 1) ** 2 - kept_noise**2).clamp(min=0)
    return (1 - 2 * excess * count / (squared_norm + 1e-30)).clamp(min=0)


def _chi_square(problem: Problem, x: Tensor, residual: Tensor) -> Tensor:
    """Over the samples that stand out of the noise, since motion shows in those alone.

    The second map set would explain motion's ghosts away. So it counts only near the two edges
    where tissue wraps around.
    """
    encoding = problem.encoding
    second = x[:, 1, None].unflatten(-1, (encoding.bands, -1))
    ghosts, middle = torch.zeros_like(second), centre(second.shape[-1], second.shape[-1] // 2)
    ghosts[..., middle] = second[..., middle]
    unexplained = residual + encoding.sample(encoding.maps[:, 1] * ghosts.flatten(-2))
    signal, variance = problem.sample_power, 2 * problem.noise[:, None, None] ** 2
    expected = variance + _model_variance(problem, x) * signal
    ratios = power(encoding.in_kspace(unexplained)).mean(1) / expected
    is_strong = signal > MIN_SAMPLE_POWER * variance
    total, count = (ratios * is_strong).sum((1, 2)), is_strong.sum((1, 2))
    if isinstance(encoding, TrajectoryEncoding):
        # A slightly misplaced sample is far off where the signal is faint, yet hardly shows.
        weights = encoding.gains[:, 0] ** 2 * expected * is_strong
        total = count * (weights * ratios).sum((1, 2)) / (weights.sum((1, 2)) + 1e-30)
    return (total + NEUTRAL_SAMPLES) / (count + NEUTRAL_SAMPLES)


def _model_variance(problem: Problem, x: Tensor) -> Tensor | float:
    """The share of a sample's power that a good scan leaves unexplained, [batch, 1, 1].

    The maps leave out what is faint beside the strongest frame, such as a residue of fat. In a dim
    frame, as at a high b-value, that is a larger share.
    """
    error = TRAJECTORY_ERROR if isinstance(problem.encoding, TrajectoryEncoding) else MODEL_ERROR
    if not problem.is_sequence or problem.brightness is None:
        return error**2
    brightest = power(x[:, 0]).flatten(1).topk(max(1, problem.pixels // 100)).values
    dimness = DIM_FRAME * problem.brightness / brightest[:, -1].sqrt().maximum(problem.noise)
    return error**2 * dimness.clamp(min=1)[:, None, None]
