"""The paper's FPC: δ is fitted so that the samples Λ predict the samples Γ."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recon_core.methods.ddim import DdimState
from recon_core.physics.encodings import upload
from recon_core.physics.fourier import power
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import Adam
from recon_core.simulation.fields import Rng

# The paper leaves these open. The split is that of SSDU (Yaman et al., 2020).
HELD_OUT_SHARE, SPLIT_WIDTH, KEPT_CENTRE = 0.4, 0.25, 4
TAU, RATE = 1.0, 0.01


def split(problem: Problem, rng: Rng) -> tuple[Problem, Problem]:
    """Λ and Γ. Γ is a 2D Gaussian draw from the sampled points, and Λ is the rest."""
    shape = problem.data.shape[-2:]
    encoding = problem.cartesian
    problem = replace(problem, data=encoding.in_kspace(problem.data))
    sampled = encoding.mask.expand(-1, -1, *shape)
    anywhere = sampled[:, 0].any(0).numpy(force=True)
    rows, columns = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    odds = np.exp(-((rows / shape[0]) ** 2 + (columns / shape[1]) ** 2) / (2 * SPLIT_WIDTH**2))
    odds *= anywhere
    odds *= np.maximum(abs(rows + 0.5), abs(columns + 0.5)) > KEPT_CENTRE / 2
    drawn = np.zeros(shape, bool)
    if count := min(round(HELD_OUT_SHARE * int(anywhere.sum())), int((odds > 0).sum())):
        drawn.flat[rng.choice(odds.size, count, replace=False, p=odds.ravel() / odds.sum())] = True
    held_out = upload(drawn, sampled.device)
    given, hidden = (replace(encoding, mask=sampled & part) for part in (~held_out, held_out))
    return problem.only(given), problem.only(hidden)


class PriorCalibration:
    """P1. Its trajectory sees Λ alone, so that Γ stays unknown to it."""

    def __init__(self, trajectory: DdimState, held_out: Problem):
        self.trajectory, self.held_out = trajectory, held_out
        self.delta = held_out.noise.new_ones(trajectory.prior.skips, 2).requires_grad_()
        self.held_out_error: float | None = None
        self._optimiser = Adam(self.delta, RATE)

    def update(self, gamma: Tensor) -> float:
        """One step of Adam on τ/2 ‖y_Γ − A_Γ f(δ)‖² + ½ ‖δ − 1‖², and one of the trajectory."""
        trajectory, target = self.trajectory, self.held_out
        with torch.enable_grad():
            denoised = trajectory.denoise(trajectory.x, self.delta)
            fitted = trajectory.fit(denoised, gamma)
            error = power(target.data - target.encoding.forward(fitted)).sum()
            loss = TAU / 2 * error / len(fitted) + (self.delta - 1).square().sum() / 2
            loss.backward()
        self._optimiser.step()
        self.delta.clamp_(0, 2)
        trajectory.advance(denoised, fitted)
        self.held_out_error = (error / (power(target.data).sum() + 1e-20)).sqrt().item()
        return loss.item()
