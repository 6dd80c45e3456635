"""FPC and RPA: fit δ and γ to a scan by how well the sampler predicts held-out samples.

The outer samples are split three ways. The sampler gets most. Each update of the fit holds out a
fresh share. A last share is never seen by the fit, and decides whether its result is kept.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recon_core.device import upload
from recon_core.fourier import centre, power
from recon_core.operators import Sense
from recon_core.prior.guided import GuidedPrior
from recon_core.problem import Problem
from recon_core.sampler import sample
from recon_core.sampling import Mask, full_centre
from recon_core.solvers import Adam
from recon_core.types import Adaptation, AdaptationStep, Options

STRIP_COLUMNS = 32
FIT_SHARE, TRIAL_SHARE = 0.15, 0.15
LEAST_CENTRE, LEAST_OUTER_SAMPLES = 12, 4
LEAST_UPDATES, MOST_UPDATES, SLICES_PER_UPDATE = 2, 8, 5
DELTA_RATE, GAMMA_RATE = 0.02, 0.15
TAU = 20.0  # the weight of the held-out error against ½ ‖δ − 1‖²
MARGIN = 0.002  # by which a fitted value must lower the trial's error
BLIND_NOISE = 0.03  # the one level that serves held-out scans best, over noise from 1% to 5%


def assumed_noise(problem: Problem, rpa: bool) -> Tensor:
    """The noise level that γ starts from."""
    return problem.noise if rpa else torch.full_like(problem.noise, BLIND_NOISE)


@dataclass(frozen=True)
class _Predictor:
    prior: GuidedPrior
    problem: Problem
    noise: Tensor

    def error(self, given: Mask, held_out: Mask, delta: Tensor | None, log_gamma: Tensor) -> Tensor:
        """‖y − A x‖² / ‖y‖² on the held-out samples, for x made from the given ones alone."""
        inputs, target = (
            self.problem.only(upload(np.fft.ifftshift(mask), self.noise.device))
            for mask in (given, held_out)
        )
        x = sample(self.prior, inputs, delta, self.noise, log_gamma.exp())
        return power(target.data - target.sense.forward(x)).sum() / (
            power(target.data).sum() + 1e-20
        )


@torch.no_grad()
def fit_adaptation(prior: GuidedPrior, probe: Problem, slices: int, options: Options) -> Adaptation:
    """Adapt to a series from a few of its slices. A longer series can afford more updates."""
    rng = np.random.default_rng(options.seed)
    noise = assumed_noise(probe, options.rpa)
    start_gamma = prior.schedule(probe.noise, noise).gamma[-1].median().item()
    noise_level = probe.noise.median().item()
    ones = (1.0,) * (2 * prior.skips)
    probe = _as_lines(probe)
    mask = np.fft.fftshift(probe.sense.mask.cpu().numpy())
    outer = _outside_calibration(mask)
    if outer.sum() < LEAST_OUTER_SAMPLES:
        return Adaptation(noise_level, ones, start_gamma)
    predictor = _Predictor(prior, _strip(probe).compressed(), noise)
    trial = _draw(rng, outer, TRIAL_SHARE)
    seen = mask & ~trial

    # Fit.
    delta = noise.new_ones(prior.skips, 2).requires_grad_(options.fpc)
    log_gamma = noise.new_zeros(()).requires_grad_(options.rpa)
    optimisers = Adam(delta, DELTA_RATE), Adam(log_gamma, GAMMA_RATE)
    updates = min(max(slices // SLICES_PER_UPDATE, LEAST_UPDATES), MOST_UPDATES)
    updates *= options.fpc or options.rpa
    course = []
    for _ in range(updates):
        held_out = _draw(rng, outer & seen, FIT_SHARE)
        with torch.enable_grad():
            error = predictor.error(seen & ~held_out, held_out, delta, log_gamma)
            loss = TAU * (error + 1e-20).log() + (delta - 1).square().sum() / 2
            loss.backward()
        losses = (error.item() if on else None for on in (options.fpc, options.rpa))
        gamma = start_gamma * log_gamma.exp().item()
        course.append(AdaptationStep(tuple(delta.flatten().tolist()), gamma, *losses))
        for optimiser in optimisers:
            optimiser.step()
        delta.clamp_(0, 2)

    # Try γ, then δ, each against the best so far.
    kept_gamma = torch.zeros_like(log_gamma)
    best = predictor.error(seen, trial, None, kept_gamma).item()
    gamma_kept = delta_kept = None
    if options.rpa:
        tried = predictor.error(seen, trial, None, log_gamma).item()
        if gamma_kept := tried < best * (1 - MARGIN):
            best, kept_gamma = tried, log_gamma
    if options.fpc:
        tried = predictor.error(seen, trial, delta, kept_gamma).item()
        if delta_kept := tried < best * (1 - MARGIN):
            best = tried
    factor = kept_gamma.exp().item()
    return Adaptation(
        noise_level=noise_level,
        delta=tuple(delta.flatten().tolist()) if delta_kept else ones,
        gamma=start_gamma * factor,
        gamma_factor=factor,
        course=tuple(course),
        delta_kept=delta_kept,
        gamma_kept=gamma_kept,
        fpc_stop=updates * options.fpc,
        rpa_stop=updates * options.rpa,
        held_out_error=best**0.5,
    )


def _outside_calibration(mask: Mask) -> Mask:
    """The samples that may be held out. The maps have seen the centre, and the image needs it."""
    outer = mask.copy()
    samples, lines = np.clip(full_centre(mask), np.minimum(LEAST_CENTRE, mask.shape), None)
    outer[centre(mask.shape[0], samples), centre(mask.shape[1], lines)] = False
    return outer


def _draw(rng: np.random.Generator, pool: Mask, share: float) -> Mask:
    """A random share of the pool."""
    drawn = np.zeros_like(pool)
    drawn.flat[rng.choice(np.flatnonzero(pool), max(1, round(share * pool.sum())), False)] = True
    return drawn


def _as_lines(problem: Problem) -> Problem:
    """Lines that are all cut alike, as by an asymmetric echo, are whole lines of a softer image."""
    mask = problem.sense.mask
    lines = mask.any(0, keepdim=True)
    if problem.sense.has_lines or not torch.equal(mask, lines & mask.any(1, keepdim=True)):
        return problem
    sense = Sense(problem.sense.maps, lines)
    return replace(problem, sense=sense, data=sense.sample(problem.sense.zero_fill(problem.data)))


def _strip(problem: Problem) -> Problem:
    """The run of columns with the most signal, if the columns are independent."""
    energy = power(problem.zero_filled).sum((0, 1, 3))
    if not problem.sense.has_lines or len(energy) <= STRIP_COLUMNS:
        return problem
    start = int(energy.unfold(0, STRIP_COLUMNS, 1).sum(1).argmax())
    return problem.columns(slice(start, start + STRIP_COLUMNS))
