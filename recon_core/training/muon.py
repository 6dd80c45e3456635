"""The Muon optimiser (Jordan et al., 2024), with the step size of Adam (Liu et al., 2025)."""

from typing import Any

import torch
from torch import Tensor

from recon_core.runtime.device import network_dtype

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
ADAM_RMS = 0.2
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """Matrices of one shape take their step together, and the rate may be a tensor.

    torch's own takes them one by one, and in bfloat16 even on a CPU without it. Either way it
    outlasts the rest of a training step.
    """

    def __init__(self, matrices: list[Any], lr: float | Tensor = 1e-3):
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        groups = [{"params": [m for m in matrices if m.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            average = self.state[matrices[0]].setdefault("average", torch.zeros_like(gradients))
            average.lerp_(gradients, 1 - MOMENTUM)
            direction = _orthogonalised(gradients.lerp(average, MOMENTUM))
            size = ADAM_RMS * max(matrices[0].shape) ** 0.5
            change = torch.add(WEIGHT_DECAY * torch.stack(matrices), direction, alpha=size)
            torch._foreach_sub_(matrices, (group["lr"] * change).unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with all its singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    norms = torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    x = (matrices / norms).to(network_dtype(matrices.device))
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x
