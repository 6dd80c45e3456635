"""The method as the paper gives it: P1, P2 and P3 in each of 100 DDIM steps.

`adapt` finds δ and γ for each step. `solve` takes any slice of the series through those values.
"""

import numpy as np
import torch

from recon_core.methods.base import Reconstructor
from recon_core.methods.ddim import STEPS, DdimState
from recon_core.methods.paper_fpc import PriorCalibration, split
from recon_core.methods.paper_rpa import ParameterAdaptation
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.preparation import prepare
from recon_core.physics.problem import Problem
from recon_core.types import Adaptation, AdaptationStep


class Paper(Reconstructor):
    def adapt(self, probe: Batch, images: int) -> Adaptation:
        assert self.model
        prior, seed = self.model.module, self.options.seed
        problem = prepare(probe, self.device).cropped()
        rng = np.random.default_rng(seed)
        given, held_out = split(problem, rng)
        fpc = PriorCalibration(DdimState(prior, given, seed), held_out)
        rpa = ParameterAdaptation(DdimState(prior, problem, seed), rng)
        history = []
        for _ in range(STEPS):
            fpc_loss = fpc.update(rpa.gamma) if self.options.fpc else None
            delta = fpc.delta.detach()
            rpa_loss = rpa.update(delta) if self.options.rpa and not rpa.has_converged else None
            gains = tuple(delta.flatten().tolist())
            history.append(AdaptationStep(gains, rpa.gamma.item(), fpc_loss, rpa_loss))
        return Adaptation(
            noise_level=problem.noise_level.median().item(),
            delta=history[-1].delta,
            gamma=history[-1].gamma,
            gamma_factor=history[-1].gamma,
            course=tuple(history),
            fpc_stop=STEPS if self.options.fpc else 0,
            rpa_stop=len(rpa.losses),
            held_out_error=fpc.held_out_error,
        )

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        assert self.model
        problem = problem.cropped()
        trajectory = DdimState(self.model.module, problem, self.options.seed)
        for step in adaptation.course:
            delta = torch.tensor(step.delta, device=self.device).reshape(-1, 2)
            gamma = torch.tensor(step.gamma, device=self.device)
            trajectory.take_step(delta if self.options.fpc else None, gamma)
        return coil_images(problem, trajectory.x, self.options.denoising)
