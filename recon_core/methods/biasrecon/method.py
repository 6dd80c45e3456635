"""BiasRecon: the tuned sampler, with FPC and RPA fitted once per series."""

import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.methods.biasrecon.adaptation import Sampler, assumed_noise, fit_adaptation
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.covariance import PriorCovariance
from recon_core.physics.espirit import presence, signal_spread
from recon_core.physics.preparation import prepare
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.types import Adaptation, Options

NEIGHBOURS = 2
LIGHT_ACCELERATION, CLEAN_NOISE = 2.2, 0.003


class BiasRecon(Reconstructor):
    def __init__(self, options: Options):
        super().__init__(options)
        assert self.model
        self.prior = self.model.module
        self.neighbours = NEIGHBOURS if self.prior.joins_frames else 0

    def adapt(self, probe: Batch, images: int) -> Adaptation:
        parts = [probe] if probe.key_frame else [probe[n : n + 1] for n in range(len(probe))]
        problems = [prepare(part, self.device) for part in parts]
        return fit_adaptation(Sampler.of(self.prior, problems[0]), problems, images, self.options)

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        delta = None
        if adaptation.delta_kept:
            delta = torch.tensor(adaptation.delta, device=self.device).reshape(-1, 2)
        noise = assumed_noise(problem.noise, adaptation.noise_factor if self.options.rpa else None)
        x = Sampler.of(self.prior, problem)(problem.compressed, noise, delta)
        if problem.encoding.sampled_share.mean() > 1 / LIGHT_ACCELERATION:
            x = _refit_if_clean(problem, x)
        return coil_images(problem, x, self.options.denoising)


def _refit_if_clean(problem: Problem, x: Tensor) -> Tensor:
    """Clear the second map set where it holds no signal, and fit the data again.

    The sampler leaves a trace there. In a scan with next to no noise, SENSE would be better.
    """
    cleared = x * presence(problem.eigenvalues)
    gamma = (0.01 / problem.noise) ** 2
    refitted = fit_data(
        problem, cleared, gamma, 12, PriorCovariance(signal_spread(problem.eigenvalues))
    )
    share = 1 / (1 + (problem.noise / CLEAN_NOISE) ** 4)
    return x + share.reshape(-1, 1, 1, 1) * (refitted - x)
