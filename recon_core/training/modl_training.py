"""Training of the MoDL baseline, on the simulated scans that the default sampler is tuned on."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recon_core.methods.modl import UNROLLS
from recon_core.physics.fourier import power
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.examples import Example, Examples
from recon_core.types import Slice

SINGLE_UNROLL_SAMPLES = 1000
ERROR_FLOOR = 1e-5
VALIDATION_SCANS = 6


class MoDLTraining:
    """A `Task` for `MoDL`: one unroll first if the model is new, then all of them.

    The loss is the logarithm of the squared error, so that noisy examples do not drown clean ones.
    """

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int, is_new: bool):
        self.model = model
        self.single_unrolls = SINGLE_UNROLL_SAMPLES * is_new
        device = next(model.parameters()).device
        training, validation = map(Corpus, split_by_subject(slices))
        self.examples = Examples(training, seed, device)
        self.validation = [
            Examples(validation, 0, device).whole(n) for n in range(VALIDATION_SCANS)
        ]
        self.description = {
            "stage": "modl",
            "seed": seed,
            "slices": len(training.slices),
            "single_unrolls": self.single_unrolls,
        }

    def loss(self, sample: int) -> Tensor:
        # All unrolls share one set of batch statistics, so those are fixed once there are several.
        single = sample < self.single_unrolls
        self.model.train(single)
        error = _error(self.model, self.examples.part(sample), 1 if single else UNROLLS)
        return (error + ERROR_FLOOR).log()

    def validate(self, model: nn.Module) -> float:
        errors = torch.stack([_error(model, example, UNROLLS) for example in self.validation])
        return -10 * errors.log10().mean().item()


def _error(model: nn.Module, example: Example, unrolls: int) -> Tensor:
    problem = example.problem.cropped()
    return power(model(problem, unrolls) - problem.encoding.combine(example.truth)).sum(1).mean()
