"""The method as the paper gives it: P1, P2 and P3 in each of 100 DDIM steps.

`adapt` finds δ and γ for each step. `solve` takes any slice of the series through those values.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.methods.dds import STEPS, DdimState
from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.encodings import upload
from recon_core.physics.fourier import power
from recon_core.physics.preparation import prepare
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import Adam
from recon_core.simulation.fields import Rng, complex_normal
from recon_core.types import Adaptation, AdaptationStep

# The paper leaves these open. The split is that of SSDU (Yaman et al., 2020).
HELD_OUT_SHARE, SPLIT_WIDTH, KEPT_CENTRE = 0.4, 0.25, 4
TAU, FPC_RATE = 1.0, 0.01

WINDOW, MIN_PROGRESS = 5, 0.001
# The paper leaves these open. ε is relative to the size of x, and large enough for bfloat16.
RPA_RATE, EPSILON = 0.2, 0.02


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
    """FPC, or P1: δ is fitted so that the samples Λ predict Γ. Its trajectory sees Λ alone."""

    def __init__(self, trajectory: DdimState, held_out: Problem):
        self.trajectory, self.held_out = trajectory, held_out
        self.delta = held_out.noise.new_ones(trajectory.prior.skips, 2).requires_grad_()
        self.held_out_error: float | None = None
        self._optimiser = Adam(self.delta, FPC_RATE)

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


class ParameterAdaptation:
    """RPA: γ is fitted with a Monte Carlo SURE loss until that stops falling.

    Adam acts on log γ, which keeps γ positive. γ starts at 1.
    """

    def __init__(self, trajectory: DdimState, rng: Rng):
        self.trajectory, self.rng = trajectory, rng
        self.losses: list[float] = []
        self._log_gamma = trajectory.problem.noise.new_zeros(()).requires_grad_()
        self._optimiser = Adam(self._log_gamma, RPA_RATE)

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


class Paper(Reconstructor):
    def adapt(self, probe: Batch, images: int) -> Adaptation:
        assert self.model
        prior, seed = self.model.module, self.options.seed
        problem = prepare(probe, self.device).cropped()
        rng = np.random.default_rng(seed)
        given, held_out = split(problem, rng)
        fpc = PriorCalibration(DdimState(prior, given, seed), held_out)
        rpa = ParameterAdaptation(DdimState(prior, problem, seed), rng)
        history = []
        for _ in range(STEPS):
            fpc_loss = fpc.update(rpa.gamma) if self.options.fpc else None
            delta = fpc.delta.detach()
            rpa_loss = rpa.update(delta) if self.options.rpa and not rpa.has_converged else None
            gains = tuple(delta.flatten().tolist())
            history.append(AdaptationStep(gains, rpa.gamma.item(), fpc_loss, rpa_loss))
        return Adaptation(
            noise_level=problem.noise_level.median().item(),
            delta=history[-1].delta,
            gamma=history[-1].gamma,
            gamma_factor=history[-1].gamma,
            course=tuple(history),
            fpc_stop=STEPS if self.options.fpc else 0,
            rpa_stop=len(rpa.losses),
            held_out_error=fpc.held_out_error,
        )

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        assert self.model
        problem = problem.cropped()
        trajectory = DdimState(self.model.module, problem, self.options.seed)
        for step in adaptation.course:
            delta = torch.tensor(step.delta, device=self.device).reshape(-1, 2)
            gamma = torch.tensor(step.gamma, device=self.device)
            trajectory.take_step(delta if self.options.fpc else None, gamma)
        return coil_images(problem, trajectory.x, self.options.denoising)
