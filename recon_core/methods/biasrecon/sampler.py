"""The default sampler: deterministic DDIM with a data step in each of its few steps."""

import torch
from torch import Tensor

from recon_core.methods.biasrecon.network import GuidedPrior, scan_conditions
from recon_core.physics.espirit import spread
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data

START_CG_STEPS = 2  # Training damps the first image so strongly that more change nothing.


def sample(
    prior: GuidedPrior,
    problem: Problem,
    delta: Tensor | None = None,
    assumed_noise: Tensor | None = None,
    gamma_factor: Tensor | float = 1.0,
    cg_steps: int | None = None,
) -> Tensor:
    """The image for each map set, [batch, 2, readout, phase]. It draws no random numbers.

    FPC acts through δ. RPA acts through the noise level that γ assumes, by default the problem's
    own, and a factor on γ.
    """
    noise, cg_steps = problem.noise, cg_steps or prior.cg_steps
    schedule = prior.schedule(noise, noise if assumed_noise is None else assumed_noise)
    sigma, gamma = schedule.sigma, schedule.gamma * gamma_factor
    scan = scan_conditions(noise, problem.encoding.sampled_share)

    # Start from a regularised SENSE image, whose aliasing plays the part of the first noise.
    correction = torch.zeros_like(problem.zero_filled)
    eigenvalues = problem.eigenvalues.expand_as(correction)
    x = fitted = fit_data(problem, None, gamma[0], START_CG_STEPS, spread(problem.eigenvalues))
    memory: list[Tensor] = []
    for t in range(1, prior.steps + 1):
        # P2: denoise.
        denoised, doubt, memory = prior(
            x, sigma[t], correction, eigenvalues, scan, memory, delta, prior.depths[t - 1]
        )
        # P3: fit the data, most where the prior is least sure.
        previous, fitted = fitted, fit_data(problem, denoised, gamma[t], cg_steps, doubt)
        if t < prior.steps:
            # DDIM: carry the predicted noise on to the next level.
            reuse = schedule.noise_reuse[t] * sigma[t + 1] / sigma[t]
            x = fitted + reuse * (x - denoised) + schedule.momentum[t] * (fitted - previous)
            correction = fitted - denoised
    return fitted
