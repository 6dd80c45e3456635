"""Conjugate gradient. It knows nothing of MRI."""

from collections.abc import Callable

import torch
from torch import Tensor

TINY = 1e-20


def conjugate_gradient(
    apply: Callable[[Tensor], Tensor], rhs: Tensor, steps: int, axes: tuple[int, ...]
) -> Tensor:
    """Solve apply(x) = rhs from zero, for a Hermitian positive operator on complex arrays.

    The operator couples `axes`, the last among them. Every index along the other axes is a system
    of its own, with its own step sizes. The step count is fixed, so a GPU never waits for the host.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        a, b = (torch.view_as_real(value).flatten(-2) for value in (a, b))
        return (a * b).sum(axes, keepdim=True)

    solution = torch.zeros_like(rhs)
    residual = direction = rhs
    energy = dot(residual, residual)
    for step in range(1, steps + 1):
        response = apply(direction)
        length = (energy / (dot(direction, response) + TINY)).to(rhs.dtype)
        solution = torch.addcmul(solution, length, direction)
        if step < steps:
            residual = torch.addcmul(residual, -length, response)
            previous, energy = energy, dot(residual, residual)
            turn = (energy / (previous + TINY)).to(rhs.dtype)
            direction = torch.addcmul(residual, turn, direction)
    return solution
