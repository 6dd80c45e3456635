"""BiasRecon: the tuned sampler, with FPC and RPA fitted once per series."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recon_core.adaptation import assumed_noise, fit_adaptation
from recon_core.coils.compression import SMALL_MATRIX
from recon_core.methods.base import Reconstructor
from recon_core.preparation import prepare
from recon_core.sampler import sample
from recon_core.sampling import sampling_mask
from recon_core.types import Adaptation, Measurements

# Per data step. Only small matrices and high accelerations gain from more.
CG_STEPS, MORE_CG_STEPS = 6, 12
HIGH_ACCELERATION = 5


class BiasRecon(Reconstructor):
    model_kinds = ("sampler",)

    def adapt(self, probe: Measurements, slices: int) -> Adaptation:
        assert self.model
        return fit_adaptation(self.model.module, prepare(probe, self.device), slices, self.options)

    def solve(self, batch: Measurements, adaptation: Adaptation, indices: Sequence[int]) -> Tensor:
        assert self.model
        problem = prepare(batch, self.device)
        delta = None
        if adaptation.delta_kept:
            delta = torch.tensor(adaptation.delta, device=self.device).reshape(-1, 2)
        noise = assumed_noise(problem, self.options.rpa)
        is_sparse = sampling_mask(batch.kspace[0]).mean() < 1 / HIGH_ACCELERATION
        steps = MORE_CG_STEPS if is_sparse or problem.pixels <= SMALL_MATRIX else CG_STEPS
        prior, factor = self.model.module, adaptation.gamma_factor
        x = sample(prior, problem.compressed(), delta, noise, factor, steps)
        return problem.image(x, denoise=True)
