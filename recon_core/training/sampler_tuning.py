"""Stage 2: tuning the prior and its schedule through the sampler."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.physics.fourier import power
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.examples import NOISE_RANGE, Example, Examples
from recon_core.types import Slice

# Radiologists read magnitudes, but adaptation needs the phase to be right too.
COMPLEX_WEIGHT = 0.15
ERROR_FLOOR = 1e-5
VALIDATION_SCANS = 12
# With one fixed count, stopping CG early would take over the part of γ.
CG_STEPS = (4, 5, 7, 4, 10, 5, 6, 4, 5)


class SamplerTuning:
    """A `Task` for a `GuidedPrior`. Its loss is a logarithm, so every example counts in dB."""

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int):
        self.model = model
        device = next(model.parameters()).device
        training, validation = map(Corpus, split_by_subject(slices))
        self.examples = Examples(training, seed, device)
        self.validation = [
            Examples(validation, 0, device).whole(n) for n in range(VALIDATION_SCANS)
        ]
        self.description = {
            "stage": "sampler",
            "seed": seed,
            "slices": len(training.slices),
            "noise": list(NOISE_RANGE),
        }

    def loss(self, sample: int) -> Tensor:
        magnitude_error, complex_error = self._errors(
            self.model, self.examples.part(sample), CG_STEPS[sample % len(CG_STEPS)]
        )
        return (magnitude_error + COMPLEX_WEIGHT * complex_error + ERROR_FLOOR).log()

    def validate(self, model: nn.Module) -> float:
        errors = torch.stack([self._errors(model, example)[0] for example in self.validation])
        return -10 * errors.log10().mean().item()

    def _errors(
        self, model: nn.Module, example: Example, cg_steps: int | None = None
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(model, GuidedPrior)
        x = sample(model, example.problem, cg_steps=cg_steps)
        magnitudes = [(power(image).sum(1) + 1e-8).sqrt() for image in (x, example.truth)]
        complex_error = power(x - example.problem.encoding.combine(example.truth)).sum(1).mean()
        return (magnitudes[0] - magnitudes[1]).square().mean(), complex_error
