"""The paper's RPA: γ is fitted with a Monte Carlo SURE loss until that stops falling."""

import math

import torch
from torch import Tensor

from recon_core.methods.ddim import DdimState
from recon_core.physics.fourier import power
from recon_core.physics.solvers import Adam
from recon_core.simulation.fields import Rng, complex_normal

WINDOW, MIN_PROGRESS = 5, 0.001
# The paper leaves these open. ε is relative to the size of x, and large enough for bfloat16.
RATE, EPSILON = 0.2, 0.02


class ParameterAdaptation:
    """Adam acts on log γ, which keeps γ positive. γ starts at 1."""

    def __init__(self, trajectory: DdimState, rng: Rng):
        self.trajectory, self.rng = trajectory, rng
        self.losses: list[float] = []
        self._log_gamma = trajectory.problem.noise.new_zeros(()).requires_grad_()
        self._optimiser = Adam(self._log_gamma, RATE)

    @property
    def gamma(self) -> Tensor:
        return self._log_gamma.detach().exp()

    @property
    def has_converged(self) -> bool:
        if len(self.losses) < 2 * WINDOW:
            return False
        last, before = sum(self.losses[-WINDOW:]), sum(self.losses[-2 * WINDOW : -WINDOW])
        return before == 0 or 1 - last / before < MIN_PROGRESS

    def update(self, delta: Tensor) -> float:
        """One step of Adam on ‖x_zf − h(x)‖² / (N ε) · μᵀ (h(x + ε μ) − h(x)), and one of DDIM."""
        trajectory, x = self.trajectory, self.trajectory.x
        mu = complex_normal(self.rng, *x.shape).to(x.device) * trajectory.support
        epsilon = EPSILON * math.hypot(1, trajectory.sigma)
        denoised, nudged = (trajectory.denoise(point, delta) for point in (x, x + epsilon * mu))
        with torch.enable_grad():
            gamma = self._log_gamma.exp()
            fitted = trajectory.fit(denoised, gamma)
            distance = power(trajectory.problem.zero_filled - fitted).sum((1, 2, 3))
            response = (mu.conj() * (trajectory.fit(nudged, gamma) - fitted)).real.sum((1, 2, 3))
            count = 2 * trajectory.support.sum((1, 2, 3)).clamp(min=1)
            loss = (distance * response / (count * epsilon)).mean()
            loss.backward()
        self._optimiser.step()
        trajectory.advance(denoised, trajectory.fit(denoised, self.gamma))
        self.losses.append(loss.item())
        return self.losses[-1]
