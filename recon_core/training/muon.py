"""The Muon optimiser (Jordan et al., 2024), with the step size of Adam (Liu et al., 2025)."""

from typing import Any

import torch
from torch import Tensor

from recon_core.runtime.device import network_dtype

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
ADAM_RMS = 0.2
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """torch's own always works in bfloat16, which triples a training step on CPUs without it."""

    def __init__(self, matrices: list[Any], lr: float = 1e-3):
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
            average.lerp_(matrix.grad, 1 - MOMENTUM)
            direction = _orthogonalised(matrix.grad.lerp(average, MOMENTUM))
            matrix.mul_(1 - group["lr"] * WEIGHT_DECAY)
            matrix.sub_(direction, alpha=group["lr"] * ADAM_RMS * max(matrix.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    x = (matrix / matrix.norm().clamp(min=1e-7)).to(network_dtype(matrix.device))
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
