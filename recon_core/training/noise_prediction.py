"""The paper's training of its own network: DDPM's loss on whole images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from recon_core.physics.fourier import power
from recon_core.prior.diffusion import TIME_STEPS, noise_levels
from recon_core.simulation.fields import Rng, bright_level, complex_normal
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.types import Slice

VALIDATION_IMAGES, VALIDATION_SIGMA = 8, 0.05


class NoisePrediction:
    """A `Task` for an `AdmPrior`. Its group norms and attention need the whole image."""

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int):
        self.model, self.seed = model, seed
        self.device = next(model.parameters()).device
        self.training, self.validation = map(Corpus, split_by_subject(slices))
        self.description = {"stage": "score", "seed": seed, "slices": len(self.training.slices)}

    def loss(self, sample: int) -> Tensor:
        rng = np.random.default_rng([self.seed, sample])
        scale: float = self.model.architecture["scale"]  # type: ignore[index, assignment]
        sigma = noise_levels()[rng.integers(TIME_STEPS)].item() / scale
        return self._error(self.model, self.training, sigma, rng) / sigma**2

    def validate(self, model: nn.Module) -> float:
        rng = np.random.default_rng(0)
        errors = [
            self._error(model, self.validation, VALIDATION_SIGMA, rng)
            for _ in range(VALIDATION_IMAGES)
        ]
        return -10 * torch.stack(errors).mean().log10().item()

    def _error(self, model: nn.Module, corpus: Corpus, sigma: float, rng: Rng) -> Tensor:
        image = corpus.draw(rng)
        clean = (image / bright_level(image.abs()))[None].to(self.device)
        noisy = clean + sigma * complex_normal(rng, *clean.shape).to(self.device)
        return power(model(noisy, torch.tensor([sigma], device=self.device)) - clean).mean()
