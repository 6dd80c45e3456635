"""The conventional reconstructions, which use no prior."""

import torch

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


class ZeroFilled(Reconstructor):
    """The root sum of squares of the inverse FFT, with the phase of the strongest coil."""

    needs_maps = False

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        coils = problem.encoding.zero_fill(problem.data)
        return CoilImages(coils, problem.encoding.combine(coils)[:, 0])


class RegularisedSense(Reconstructor):
    """Soft SENSE with ESPIRiT maps, and a Tikhonov weight that follows the noise."""

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        acceleration = 1 / problem.encoding.sampled_share
        if (acceleration == 1).all():
            return coil_images(problem, problem.zero_filled)
        # Damping trades noise for fold-over, which only high accelerations make worthwhile.
        damping = (2 * (acceleration - 1) ** 2).clamp(max=16)
        if isinstance(problem.encoding, TrajectoryEncoding):
            damping = torch.full_like(damping, TRAJECTORY_DAMPING)
        gamma = 1 / (0.001 + damping * problem.noise**2)
        covariance = PriorCovariance(signal_spread(problem.eigenvalues))
        x = fit_data(problem.compressed, None, gamma, SENSE_STEPS, covariance)
        return coil_images(problem, x)
