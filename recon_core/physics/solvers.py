"""Conjugate gradient and Adam. They know nothing of MRI."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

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


class Adam:
    """Adam for one tensor. torch's class loads its compiler, which outlasts a whole fit."""

    def __init__(self, value: Tensor, rate: float):
        self.value, self.rate = value, rate
        self.state: tuple[list[Tensor], list[Tensor], list[Tensor], list[Tensor]]
        self.state = [torch.zeros_like(value)], [torch.zeros_like(value)], [], [torch.zeros(())]

    @torch.no_grad()
    def step(self) -> None:
        """Use up the tensor's gradient, if it has one."""
        gradient, self.value.grad = self.value.grad, None
        if gradient is not None:
            adam(
                [self.value],
                [gradient],
                *self.state,
                lr=self.rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
