"""The conventional reconstructions, which use no prior."""

import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.covariance import PriorCovariance
from recon_core.physics.espirit import signal_spread
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.physics.trajectories import TrajectoryEncoding
from recon_core.types import Adaptation

SENSE_STEPS = 20
TRAJECTORY_DAMPING = 50  # Its gaps lie far out, where there is little but noise to amplify.
MAX_DIMMING = 0.1  # A slice that is mostly noise would otherwise lose a third of its signal.
# Damping and an early stop leave one slice in another, which is worse than noise.
MULTIBAND_STEPS, MULTIBAND_DAMPING = 40, 0.5


class ZeroFilled(Reconstructor):
    """The root sum of squares of the inverse FFT, with the phase of the strongest coil."""

    needs_maps = False

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        coils = problem.encoding.zero_fill(problem.data)
        return CoilImages(coils, problem.encoding.combine(coils)[:, 0])


class RegularisedSense(Reconstructor):
    """Soft SENSE with ESPIRiT maps, and a Tikhonov weight that follows the noise."""

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        if (problem.encoding.sampled_share == 1).all():
            return coil_images(problem, problem.zero_filled)
        gamma = 1 / (0.001 + damping(problem) * problem.noise**2)
        covariance = PriorCovariance(signal_spread(problem.eigenvalues))
        steps = MULTIBAND_STEPS if problem.encoding.bands > 1 else SENSE_STEPS
        x = fit_data(problem.compressed, None, gamma, steps, covariance)
        return coil_images(problem, x)


def damping(problem: Problem) -> Tensor:
    """It trades noise for fold-over, which only high accelerations make worthwhile."""
    encoding = problem.encoding
    acceleration = 1 / encoding.sampled_share
    if isinstance(encoding, TrajectoryEncoding):
        return (MAX_DIMMING / problem.noise**2).clamp(max=TRAJECTORY_DAMPING)
    if encoding.bands > 1:
        return torch.full_like(acceleration, MULTIBAND_DAMPING)
    return (2 * (acceleration - 1) ** 2).clamp(max=16)
