"""BiasRecon: the tuned sampler, with FPC and RPA fitted once per series."""

import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.methods.biasrecon.adaptation import assumed_noise, fit_adaptation
from recon_core.methods.biasrecon.graphs import sample_or_replay
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.compression import SMALL_MATRIX
from recon_core.physics.espirit import presence, signal_spread
from recon_core.physics.preparation import Batch, prepare
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.types import Adaptation

# Per data step. Only small matrices and high accelerations gain from more.
CG_STEPS, MORE_CG_STEPS = 6, 12
LIGHT_ACCELERATION, HIGH_ACCELERATION = 2.2, 5
CLEAN_NOISE = 0.003


class BiasRecon(Reconstructor):
    model_kinds = ("sampler",)

    def adapt(self, probe: Batch, images: int) -> Adaptation:
        assert self.model
        probes = (prepare(probe[n : n + 1], self.device) for n in range(len(probe)))
        return fit_adaptation(self.model.module, probes, images, self.options)

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        assert self.model
        acceleration = 1 / problem.encoding.sampled_share.mean().item()
        delta = None
        if adaptation.delta_kept:
            delta = torch.tensor(adaptation.delta, device=self.device).reshape(-1, 2)
        noise = assumed_noise(problem, self.options.rpa)
        needs_more = acceleration > HIGH_ACCELERATION or problem.pixels <= SMALL_MATRIX
        steps = MORE_CG_STEPS if needs_more else CG_STEPS
        prior, factor = self.model.module, adaptation.gamma_factor
        x = sample_or_replay(prior, problem.compressed, delta, noise, factor, steps)
        if acceleration < LIGHT_ACCELERATION:
            x = _refit_if_clean(problem, x)
        return coil_images(problem, x, self.options.denoising)


def _refit_if_clean(problem: Problem, x: Tensor) -> Tensor:
    """Clear the second map set where it holds no signal, and fit the data again.

    The sampler leaves a trace there. In a scan with next to no noise, SENSE would be better.
    """
    cleared = x * presence(problem.eigenvalues)
    gamma = (0.01 / problem.noise) ** 2
    refitted = fit_data(problem, cleared, gamma, MORE_CG_STEPS, signal_spread(problem.eigenvalues))
    share = 1 / (1 + (problem.noise / CLEAN_NOISE) ** 4)
    return x + share.reshape(-1, 1, 1, 1) * (refitted - x)
