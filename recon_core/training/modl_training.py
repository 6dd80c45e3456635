"""Training of the MoDL baseline, on the simulated scans that the default sampler is tuned on."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn

from recon_core.methods.modl import UNROLLS
from recon_core.physics.fourier import power
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.examples import STILL_LAYOUTS, USES, Example, Examples
from recon_core.training.feed import Draw
from recon_core.types import Slice

SINGLE_UNROLL_STEPS = 500
ERROR_FLOOR = 1e-5
VALIDATION_SCANS = 6
# Its network sees only 11 pixels, so a few shapes teach it as much as all.
LAYOUTS = (*STILL_LAYOUTS[:3], STILL_LAYOUTS[-1])


class MoDLTraining:
    """A `Task` for `MoDL`: one unroll first if the model is new, then all of them.

    The loss is the logarithm of the squared error, so that noisy examples do not drown clean ones.
    """

    uses = USES

    def __init__(self, model: nn.Module, slices: Sequence[Slice], seed: int, is_new: bool):
        self.model = model
        self.single_unrolls = SINGLE_UNROLL_STEPS if is_new else 0
        device = next(model.parameters()).device
        training, validation = map(Corpus, split_by_subject(slices))
        self.examples = Examples(training, LAYOUTS, seed)
        self.simulate = self.examples.simulate
        self.validation = Examples(validation, LAYOUTS, 0).first(VALIDATION_SCANS, device)
        self.description = {
            "stage": "modl",
            "seed": seed,
            "slices": len(training.slices),
            "single_unrolls": self.single_unrolls,
        }

    def pose(self, draw: Draw) -> tuple[Hashable, list[Tensor]]:
        return 1 if draw.step < self.single_unrolls else UNROLLS, list(self.examples.pose(draw)[1])

    def loss(self, variant: int, *inputs: Tensor) -> Tensor:
        # All unrolls share one set of batch statistics, so those are fixed once there are several.
        self.model.train(variant == 1)
        return (self._errors(Example(*inputs), variant) + ERROR_FLOOR).log().mean()

    def validate(self) -> float:
        self.model.eval()
        errors = torch.cat([self._errors(example, UNROLLS) for _, example in self.validation])
        return -10 * errors.log10().mean().item()

    def _errors(self, example: Example, unrolls: int) -> Tensor:
        problem = example.problem.cropped()
        x = self.model(problem, unrolls)
        return example.mean(power(x - problem.encoding.combine(example.truth)).sum(1), 1)
