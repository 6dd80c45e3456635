"""The data step, by conjugate gradient, and Adam."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from recon_core.physics.covariance import PriorCovariance
from recon_core.physics.problem import Problem

TINY = 1e-20


def fit_data(
    problem: Problem,
    prior: Tensor | None,
    gamma: Tensor,
    steps: int,
    covariance: PriorCovariance | None = None,
) -> Tensor:
    """P3: the x that lowers γ/2 ‖y − A x‖² + ½ (x − prior)^H K⁻¹ (x − prior).

    γ is [batch] or one number. K is the covariance of the prior's error, by default 1. A prior of
    None is zero. This is conjugate gradient on A^H A + K⁻¹ / γ with K as its preconditioner, which
    never has to invert K. The step count is fixed, so a GPU never waits for the host.
    """
    encoding, frames = problem.encoding, covariance.frames if covariance else 1
    damping = (1 / gamma).reshape(-1, 1, 1, 1).to(problem.data.dtype)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        """What nothing couples, such as the columns of whole lines, has step sizes of its own."""
        a, b = (torch.view_as_real(value).flatten(-2) for value in (a, b))
        sums = (a * b).sum((1, *encoding.axes), keepdim=True)
        if frames > 1:
            series = sums.unflatten(0, (-1, frames))
            sums = series.sum(1, keepdim=True).expand_as(series).flatten(0, 1)
        return sums

    x = torch.zeros_like(problem.zero_filled) if prior is None else prior
    residual = problem.zero_filled if prior is None else problem.zero_filled - encoding.normal(x)
    direction = covariance(residual) if covariance else residual
    unweighted, squared_norm = residual, dot(residual, direction)  # K⁻¹ direction, and r^H K r
    for step in range(1, steps + 1):
        response = torch.addcmul(encoding.normal(direction), damping, unweighted)
        step_size = (squared_norm / (dot(direction, response) + TINY)).to(x.dtype)
        x = torch.addcmul(x, step_size, direction)
        if step < steps:
            residual = torch.addcmul(residual, -step_size, response)
            weighted = covariance(residual) if covariance else residual
            previous, squared_norm = squared_norm, dot(residual, weighted)
            beta = (squared_norm / (previous + TINY)).to(x.dtype)
            direction = torch.addcmul(weighted, beta, direction)
            unweighted = torch.addcmul(residual, beta, unweighted) if covariance else direction
    return x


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
