"""Stage 1: denoising score matching on patches."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from recon_core.physics.fourier import crop, power, to_image, to_kspace
from recon_core.prior.denoiser import preconditioning
from recon_core.simulation.fields import Rng, bright_level, complex_normal, log_uniform
from recon_core.simulation.objects import random_object
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.feed import Block, Draw, own_examples
from recon_core.types import Slice

PATCH = 64
OBJECTS, PATCHES_PER_OBJECT = 2, 6
SIGMA_RANGE = (0.006, 0.5)
# Samplers that start from pure noise need the high levels, which are easy to learn.
HIGH_SIGMA_RANGE, HIGH_SIGMA_SHARE = (0.5, 160.0), 0.12
VALIDATION_SAMPLES, VALIDATION_SIGMA = 8, 0.05


class ScoreMatching:
    """A `Task` for any `Denoiser`."""

    uses = 4

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int):
        self.model, self.seed = model, seed
        self.training, self.validation = map(Corpus, split_by_subject(slices))
        self.description = {
            "stage": "score",
            "seed": seed,
            "slices": len(self.training.slices),
            "patch": PATCH,
            "sigma": [SIGMA_RANGE[0], HIGH_SIGMA_RANGE[1]],
        }

    def simulate(self, samples: int, rank: int, number: int) -> Block:
        patches, levels = [], []
        for sample in own_examples(samples, rank):
            rng = np.random.default_rng([self.seed, number, sample])
            patches.append(_sample(self.training, rng))
            for is_high in rng.random(len(patches[-1]) * self.uses) < HIGH_SIGMA_SHARE:
                levels.append(log_uniform(rng, *(HIGH_SIGMA_RANGE if is_high else SIGMA_RANGE)))
        return {"clean": torch.cat(patches), "sigma": torch.tensor(levels).view(-1, self.uses)}

    def pose(self, draw: Draw) -> tuple[Hashable, list[Tensor]]:
        clean, sigma = draw.block["clean"], draw.block["sigma"][:, draw.use]
        return "score", [clean, sigma, draw.noise(self.seed, clean)]

    def loss(self, variant: Hashable, *inputs: Tensor) -> Tensor:
        errors = denoising_errors(self.model, *inputs)
        return (errors / preconditioning(inputs[1])[2].flatten() ** 2).mean()

    def validate(self) -> float:
        rng, device = np.random.default_rng(0), next(self.model.parameters()).device
        clean = torch.cat([_sample(self.validation, rng) for _ in range(VALIDATION_SAMPLES)])
        inputs = (
            clean,
            torch.full((len(clean),), VALIDATION_SIGMA),
            complex_normal(rng, *clean.shape),
        )
        errors = denoising_errors(self.model, *(each.to(device) for each in inputs))
        return -10 * errors.mean().log10().item()


def denoising_errors(model: nn.Module, clean: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
    """The mean squared error of each image, after the model has removed that noise from it."""
    return power(model(clean + sigma[:, None, None] * noise, sigma) - clean).mean((1, 2))


def _sample(corpus: Corpus, rng: Rng) -> Tensor:
    return torch.cat([_patches(random_object(corpus.draw(rng), rng), rng) for _ in range(OBJECTS)])


def _patches(image: Tensor, rng: Rng) -> Tensor:
    """Patches of the object at a random resolution, mostly with the phase that coil maps leave."""
    if min(image.shape) < PATCH:
        image = image.tile(2, 2)
    zoom = rng.uniform(0.45, 1.0)
    height, width = (max(PATCH, round(size * zoom / 16) * 16) for size in image.shape)
    image = to_image(crop(to_kspace(image), height, width))
    if rng.random() < 0.8:
        rows, columns = (torch.fft.fftfreq(size, 1 / size) for size in image.shape)
        window = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * rng.uniform(2.5, 7) ** 2))
        image = image * torch.fft.ifft2(torch.fft.fft2(image) * window).sgn().conj()
    image = image * log_uniform(rng, 0.7, 1.4) / bright_level(image.abs())
    tops = rng.integers(height - PATCH + 1, size=PATCHES_PER_OBJECT)
    lefts = rng.integers(width - PATCH + 1, size=PATCHES_PER_OBJECT)
    corners = zip(tops, lefts, strict=True)
    return torch.stack([image[top : top + PATCH, left : left + PATCH] for top, left in corners])
