"""Stage 2: tuning the prior and its schedule through the sampler."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn

from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.physics.fourier import power
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.examples import (
    FRAME_LAYOUTS,
    NOISE_RANGES,
    STILL_LAYOUTS,
    USES,
    Example,
    ExampleLayout,
    Examples,
)
from recon_core.training.feed import Draw
from recon_core.types import Slice

# Radiologists read magnitudes, but adaptation and phase images need the phase to be right too.
COMPLEX_WEIGHT = 0.12
ERROR_FLOOR = 2e-6
VALIDATION_SCANS = 16


class SamplerTuning:
    """A `Task` for a `GuidedPrior`. Its loss is a logarithm, so every example counts in dB."""

    uses = USES

    def __init__(self, model: GuidedPrior, slices: Sequence[Slice], seed: int):
        self.prior = model
        self.model: nn.Module = model
        layouts = STILL_LAYOUTS + FRAME_LAYOUTS if model.joins_frames else STILL_LAYOUTS
        training, validation = map(Corpus, split_by_subject(slices))
        self.examples = Examples(training, layouts, seed)
        self.simulate = self.examples.simulate
        device = model.tuning.device
        self.validation = Examples(validation, layouts, 0).first(VALIDATION_SCANS, device)
        self.description = {
            "stage": "sampler",
            "seed": seed,
            "slices": len(training.slices),
            "noise": [NOISE_RANGES[0][0], NOISE_RANGES[-1][1]],
        }

    def pose(self, draw: Draw) -> tuple[Hashable, list[Tensor]]:
        layout, example = self.examples.pose(draw)
        return layout, list(example)

    def loss(self, variant: ExampleLayout, *inputs: Tensor) -> Tensor:
        denoised, restored, complex_error = self._errors(variant, Example(*inputs))
        floor = COMPLEX_WEIGHT * complex_error + ERROR_FLOOR
        return ((denoised + floor).log() + (restored + floor / 2).log()).mean() / 2

    def validate(self) -> float:
        errors = torch.cat([self._errors(*each)[0] for each in self.validation])
        return -10 * errors.log10().mean().item()

    def _errors(self, layout: ExampleLayout, example: Example) -> list[Tensor]:
        """Of each series: its magnitude, that with the samples put back, and its complex image."""
        problem, truth = example.problem, example.truth
        encoding = problem.encoding
        x = sample(self.prior, problem, layout.cg_steps, frames=layout.frames)
        coils = encoding.expand(x)
        restored = coils + encoding.zero_fill(encoding.sample(truth - coils))
        errors = (
            (_magnitude(x) - example.magnitude).square(),
            (_magnitude(restored) - _magnitude(truth)).square(),
            power(x - encoding.combine(truth)).sum(1),
        )
        return [example.mean(error, layout.frames) for error in errors]


def _magnitude(images: Tensor) -> Tensor:
    return (power(images).sum(1) + 1e-8).sqrt()
