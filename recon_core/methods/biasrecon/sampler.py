"""The default sampler: deterministic DDIM with a data step in each of its few steps."""

import torch
from torch import Tensor

from recon_core.methods.biasrecon.network import GuidedPrior, scan_conditions
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data

START_CG_STEPS = 2  # Training damps the first image so strongly that more change nothing.


def sample(
    prior: GuidedPrior,
    problem: Problem,
    cg_steps: int,
    delta: Tensor | None = None,
    frames: int = 1,
) -> Tensor:
    """The image for each map set, [batch, 2, readout, phase]. It draws no random numbers.

    FPC acts through δ, and RPA through the problem's noise level, which sets σ and γ. Each run of
    `frames` entries of the batch is one series, and is solved together.
    """
    sigma, gamma, noise_reuse, momentum = prior.schedule(problem.noise)
    scan = scan_conditions(problem, frames)

    # Start from a regularised SENSE image, whose aliasing plays the part of the first noise.
    start_steps = START_CG_STEPS + (1 if frames > 1 else 0)
    x = fitted = fit_data(
        problem, None, gamma[0], start_steps, prior.start_covariance(problem, frames)
    )
    correction = torch.zeros_like(x)
    memory: list[Tensor] = []
    for t in range(1, prior.steps + 1):
        # P2: denoise.
        denoised, covariance, memory = prior(
            t - 1, x, sigma[t], correction, problem.eigenvalues, scan, memory, delta, frames
        )
        # P3: fit the data, most where the prior is least sure.
        previous, fitted = fitted, fit_data(problem, denoised, gamma[t], cg_steps, covariance)
        if t < prior.steps:
            # DDIM: carry the predicted noise on to the next level.
            reuse = noise_reuse[t] * sigma[t + 1] / sigma[t]
            x = fitted + reuse * (x - denoised) + momentum[t] * (fitted - previous)
            correction = fitted - denoised
    return fitted
