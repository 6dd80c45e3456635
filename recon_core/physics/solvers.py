"""The data step, by conjugate gradient, and Adam."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

from recon_core.physics.problem import Problem

TINY = 1e-20


def fit_data(
    problem: Problem, prior: Tensor | None, gamma: Tensor, steps: int, spread: Tensor | None = None
) -> Tensor:
    """P3: the x that lowers γ/2 ‖y − A x‖² + ½ ‖(x − prior) / spread‖².

    γ is [batch] or one number. `spread` is the prior's uncertainty at each pixel, by default 1.
    A prior of None is zero.
    """
    encoding = problem.encoding
    misfit = problem.zero_filled if prior is None else problem.zero_filled - encoding.normal(prior)
    damping = (1 / gamma).reshape(-1, 1, 1, 1).to(misfit.dtype)
    weight = torch.ones_like(damping) if spread is None else spread.to(misfit.dtype)
    change = conjugate_gradient(
        lambda u: torch.addcmul(weight * encoding.normal(weight * u), damping, u),
        weight * misfit,
        steps,
        axes=(1, *encoding.axes),
    )
    return weight * change if prior is None else torch.addcmul(prior, weight, change)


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
    squared_norm = dot(residual, residual)
    for step in range(1, steps + 1):
        response = apply(direction)
        step_size = (squared_norm / (dot(direction, response) + TINY)).to(rhs.dtype)
        solution = torch.addcmul(solution, step_size, direction)
        if step < steps:
            residual = torch.addcmul(residual, -step_size, response)
            previous, squared_norm = squared_norm, dot(residual, residual)
            beta = (squared_norm / (previous + TINY)).to(rhs.dtype)
            direction = torch.addcmul(residual, beta, direction)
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
