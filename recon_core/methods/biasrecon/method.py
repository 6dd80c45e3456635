"""BiasRecon: the tuned sampler, with FPC and RPA fitted once per series."""

import torch

from recon_core.methods.base import Reconstructor
from recon_core.methods.biasrecon.adaptation import Sampler, assumed_noise, fit_adaptation
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.preparation import prepare
from recon_core.physics.problem import Problem
from recon_core.types import Adaptation, Options

NEIGHBOURS = 2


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
        noise = assumed_noise(problem, adaptation.noise_factor if self.options.rpa else None)
        x = Sampler.of(self.prior, problem)(problem.compressed, noise, delta)
        return coil_images(problem, x, self.options.denoising)
