"""DDS (Chung et al., 2024): DDIM with a data step of fixed weight, and an unchanged prior."""

import torch

from recon_core.methods.base import Reconstructor
from recon_core.methods.ddim import STEPS, DdimState
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.preparation import noise_level
from recon_core.physics.problem import Problem
from recon_core.types import Adaptation

GAMMA = 1.0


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
