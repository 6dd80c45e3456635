"""DDS (Chung et al., 2024): DDIM with a data step of fixed weight, and an unchanged prior."""

import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.methods.ddim import STEPS, Trajectory
from recon_core.physics.preparation import noise_level
from recon_core.runtime.batch import Batch
from recon_core.types import Adaptation, Measurements

GAMMA = 1.0


class Dds(Reconstructor):
    model_kinds = ("score", "adm")

    def adapt(self, probe: Measurements, slices: int) -> Adaptation:
        return Adaptation(noise_level(probe, self.device), gamma=GAMMA)

    def solve(self, batch: Batch, adaptation: Adaptation) -> Tensor:
        assert self.model
        problem = batch.problem.cropped()
        trajectory = Trajectory(self.model.module, problem, self.options.seed, batch.indices)
        for _ in range(STEPS):
            trajectory.take_step(None, torch.tensor(GAMMA, device=self.device))
        return problem.image(trajectory.x, denoise=True)
