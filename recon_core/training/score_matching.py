"""Stage 1: denoising score matching on patches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from recon_core.physics.fourier import crop, power, to_image, to_kspace
from recon_core.prior.denoiser import preconditioning
from recon_core.simulation.fields import Rng, bright_level, complex_normal, log_uniform
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.types import Slice

PATCH = 64
OBJECTS, PATCHES_PER_OBJECT = 3, 4
SIGMA_RANGE = (0.006, 0.5)
# Samplers that start from pure noise need the high levels, which are easy to learn.
HIGH_SIGMA_RANGE, HIGH_SIGMA_SHARE = (0.5, 160.0), 0.12


class ScoreMatching:
    """A `Task` for any `Denoiser`."""

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int):
        self.model, self.seed = model, seed
        self.device = next(model.parameters()).device
        self.training, self.validation = map(Corpus, split_by_subject(slices))
        self.description = {
            "stage": "score",
            "seed": seed,
            "slices": len(self.training.slices),
            "patch": PATCH,
            "sigma": [SIGMA_RANGE[0], HIGH_SIGMA_RANGE[1]],
        }

    def loss(self, sample: int) -> Tensor:
        rng = np.random.default_rng([self.seed, sample])
        count = OBJECTS * PATCHES_PER_OBJECT
        high = rng.random(count) < HIGH_SIGMA_SHARE
        levels = [log_uniform(rng, *(HIGH_SIGMA_RANGE if h else SIGMA_RANGE)) for h in high]
        sigma = torch.tensor(levels, device=self.device)
        errors = self._errors(self.model, self.training, sigma, rng)
        return (errors / preconditioning(sigma)[2].flatten() ** 2).mean()

    def validate(self, model: nn.Module) -> float:
        rng = np.random.default_rng(0)
        sigma = torch.full((OBJECTS * PATCHES_PER_OBJECT,), 0.05, device=self.device)
        errors = torch.cat([self._errors(model, self.validation, sigma, rng) for _ in range(8)])
        return -10 * errors.mean().log10().item()

    def _errors(self, model: nn.Module, corpus: Corpus, sigma: Tensor, rng: Rng) -> Tensor:
        clean = torch.cat([_patches(corpus.draw(rng), rng) for _ in range(OBJECTS)]).to(self.device)
        noise = complex_normal(rng, *clean.shape).to(self.device)
        return power(model(clean + sigma[:, None, None] * noise, sigma) - clean).mean((1, 2))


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
