"""DDS (Chung et al., 2024): 100 DDIM steps with a data step of fixed weight, and a fixed prior.

The paper's method takes the same steps.
"""

import numpy as np
import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.fourier import power
from recon_core.physics.preparation import noise_level
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.prior.denoiser import Denoiser
from recon_core.prior.diffusion import TIME_STEPS, noise_levels
from recon_core.simulation.fields import complex_normal
from recon_core.types import Adaptation

STEPS, CG_STEPS = 100, 5
ETA = 0.85

GAMMA = 1.0


class DdimState:
    """The noisy images x of a batch, on their way from pure noise to the reconstruction.

    The prior sees each map set as an image. A set is known to be zero where it has no maps.
    """

    def __init__(self, prior: Denoiser, problem: Problem, seed: int):
        self.prior, self.problem, self.step = prior, problem, 0
        self._levels = noise_levels()[:: TIME_STEPS // STEPS].flip(0).tolist()
        self._generators = [np.random.default_rng([seed, index]) for index in problem.indices]
        self.support = (power(problem.encoding.maps).sum(2) > 0).expand_as(problem.zero_filled)
        in_use = self.support.any((2, 3))
        in_use[:, 0] = True  # A network cannot take an empty batch.
        self._in_use = in_use.nonzero(as_tuple=True)
        self.x = (1 + self.sigma**2) ** 0.5 * self._noise()

    @property
    def sigma(self) -> float:
        return self._levels[self.step]

    def denoise(self, x: Tensor, delta: Tensor | None) -> Tensor:
        """P2: Tweedie's estimate of the clean image."""
        images = x[self._in_use]
        sigma = torch.full((len(images),), self.sigma, device=x.device)
        denoised = torch.zeros_like(x).index_put(self._in_use, self.prior(images, sigma, delta))
        return denoised * self.support

    def fit(self, denoised: Tensor, gamma: Tensor) -> Tensor:
        """P3: the data step."""
        return fit_data(self.problem, denoised, gamma, CG_STEPS)

    def advance(self, denoised: Tensor, fitted: Tensor) -> None:
        """Add the next level's noise: partly fresh, partly what the prior has just predicted."""
        predicted = (self.x - denoised.detach()) / self.sigma
        self.x = fitted.detach()
        self.step += 1
        if self.step < STEPS - 1:
            self.x = self.x + self.sigma * (ETA * self._noise() + (1 - ETA**2) ** 0.5 * predicted)

    def take_step(self, delta: Tensor | None, gamma: Tensor) -> None:
        denoised = self.denoise(self.x, delta)
        self.advance(denoised, self.fit(denoised, gamma))

    def _noise(self) -> Tensor:
        shape = self.support.shape[1:]
        noise = torch.stack([complex_normal(rng, *shape) for rng in self._generators])
        return noise.to(self.support.device)


class Dds(Reconstructor):
    def adapt(self, probe: Batch, images: int) -> Adaptation:
        return Adaptation(noise_level(probe, self.device), gamma=GAMMA)

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        assert self.model
        problem = problem.cropped()
        trajectory = DdimState(self.model.module, problem, self.options.seed)
        for _ in range(STEPS):
            trajectory.take_step(None, torch.tensor(GAMMA, device=self.device))
        return coil_images(problem, trajectory.x, self.options.denoising)
