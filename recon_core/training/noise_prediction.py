"""The paper's training of its own network: DDPM's loss on whole images."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from recon_core.prior.diffusion import TIME_STEPS, noise_levels
from recon_core.simulation.fields import Rng, bright_level, complex_normal
from recon_core.simulation.objects import random_object
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.feed import Block, Draw, own_examples
from recon_core.training.score_matching import denoising_errors
from recon_core.types import Slice

VALIDATION_IMAGES, VALIDATION_SIGMA = 8, 0.05


class NoisePrediction:
    """A `Task` for an `AdmPrior`. Its group norms and attention need the whole image."""

    uses = 1

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int):
        self.model, self.seed = model, seed
        self.side = round(np.median([max(item.image.shape[-2:]) for item in slices]) / 32) * 32
        self.training, self.validation = map(Corpus, split_by_subject(slices))
        self.description = {"stage": "score", "seed": seed, "slices": len(self.training.slices)}

    def simulate(self, samples: int, rank: int, number: int) -> Block:
        rngs = [np.random.default_rng([self.seed, number, n]) for n in own_examples(samples, rank)]
        scale: float = self.model.architecture["scale"]  # type: ignore[index, assignment]
        sigma = noise_levels()[[int(rng.integers(TIME_STEPS)) for rng in rngs]] / scale
        return {"clean": torch.stack([self._image(self.training, r) for r in rngs]), "sigma": sigma}

    def pose(self, draw: Draw) -> tuple[Hashable, list[Tensor]]:
        clean = draw.block["clean"]
        return None, [clean, draw.block["sigma"], draw.noise(self.seed, clean)]

    def loss(self, variant: Hashable, *inputs: Tensor) -> Tensor:
        return (denoising_errors(self.model, *inputs) / inputs[1] ** 2).mean()

    def validate(self) -> float:
        rng, device, errors = np.random.default_rng(0), next(self.model.parameters()).device, []
        for _ in range(VALIDATION_IMAGES):
            clean = self._image(self.validation, rng)[None]
            inputs = clean, torch.tensor([VALIDATION_SIGMA]), complex_normal(rng, *clean.shape)
            errors.append(denoising_errors(self.model, *(each.to(device) for each in inputs)))
        return -10 * torch.cat(errors).mean().log10().item()

    def _image(self, corpus: Corpus, rng: Rng) -> Tensor:
        image = random_object(corpus.draw(rng), rng, (self.side, self.side))
        return image / bright_level(image.abs())
