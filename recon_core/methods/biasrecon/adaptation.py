"""FPC and RPA: fit δ and γ to a scan by how well the sampler predicts held-out samples.

The outer samples are split three ways. The sampler gets most. Each update of the fit holds out a
fresh share. A last share is never seen by the fit, and decides whether its result is kept.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from recon_core.methods.biasrecon.graphs import sample_or_replay
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.physics.encodings import CartesianEncoding, upload
from recon_core.physics.fourier import power
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import outside_calibration
from recon_core.physics.solvers import TINY, Adam
from recon_core.types import Adaptation, AdaptationStep, Mask, Options

STRIP_COLUMNS = 32
FIT_SHARE, TRIAL_SHARE = 0.15, 0.15
LEAST_OUTER_SAMPLES = 4
MOST_UPDATES, SLICES_PER_UPDATE = 8, 20
DELTA_RATE, GAMMA_RATE = 0.03, 0.5  # for one update; n updates go √n times as far
TAU = 20.0  # the weight of the held-out error against ½ ‖δ − 1‖²
MARGIN = 0.002  # by which a fitted value must lower the trial's error
BLIND_NOISE = 0.03  # the one level that serves held-out scans best, over noise from 1% to 5%


def assumed_noise(problem: Problem, rpa: bool) -> Tensor:
    """The noise level that γ starts from."""
    return problem.noise if rpa else torch.full_like(problem.noise, BLIND_NOISE)


@dataclass(frozen=True)
class _Predictor:
    """The sampler on one strip."""

    prior: GuidedPrior
    problem: Problem
    noise: Tensor

    def errors(
        self, given: Mask, held_out: list[Mask], delta: Tensor | None, log_gamma: Tensor
    ) -> list[Tensor]:
        """‖y − A x‖² / ‖y‖² on each held-out set, for x made from the given samples alone."""
        maps = self.problem.encoding.maps
        inputs, *targets = (
            self.problem.only(
                CartesianEncoding(maps, upload(np.fft.ifftshift(mask)[None, None], maps.device))
            )
            for mask in (given, *held_out)
        )
        x = sample_or_replay(self.prior, inputs, delta, self.noise, log_gamma.exp())
        return [
            power(target.data - target.encoding.forward(x)).sum()
            / (power(target.data).sum() + TINY)
            for target in targets
        ]


class _Fit:
    """Adam on δ and log γ, and the course that they take."""

    def __init__(
        self, skips: int, device: torch.device, updates: int, options: Options, gamma: float
    ):
        self.options, self.start_gamma = options, gamma
        self.delta = torch.ones(skips, 2, device=device, requires_grad=options.fpc)
        self.log_gamma = torch.zeros((), device=device, requires_grad=options.rpa)
        self.optimisers = (
            Adam(self.delta, DELTA_RATE / updates**0.5),
            Adam(self.log_gamma, GAMMA_RATE / updates**0.5),
        )
        self.course: list[AdaptationStep] = []

    def update(self, predictor: _Predictor, given: Mask, held_out: Mask, trial: Mask) -> float:
        """Lower the error on `held_out`. Returns the error on `trial` before the update."""
        with torch.enable_grad():
            error, on_trial = predictor.errors(given, [held_out, trial], self.delta, self.log_gamma)
            loss = TAU * (error + TINY).log() + (self.delta - 1).square().sum() / 2
            loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        self.delta.clamp_(0, 2)
        losses = (error.item() if on else None for on in (self.options.fpc, self.options.rpa))
        gamma = self.start_gamma * self.log_gamma.exp().item()
        self.course.append(AdaptationStep(tuple(self.delta.flatten().tolist()), gamma, *losses))
        return on_trial.item()


@torch.no_grad()
def fit_adaptation(
    prior: GuidedPrior, probes: Iterable[Problem], slices: int, options: Options
) -> Adaptation:
    """Adapt to a series from a few of its slices, each a problem of its own with the same mask.

    A longer series can afford more updates, which take the slices in turn.
    """
    rng = np.random.default_rng(options.seed)
    strips = [_strip(_as_lines(probe)).compressed for probe in probes]
    predictors = [_Predictor(prior, strip, assumed_noise(strip, options.rpa)) for strip in strips]
    noise = torch.cat([strip.noise for strip in strips])
    assumed = torch.cat([predictor.noise for predictor in predictors])
    start_gamma = prior.schedule(noise, assumed).gamma[-1].median().item()
    noise_level = noise.median().item()
    ones = (1.0,) * (2 * prior.skips)
    mask = np.fft.fftshift(strips[0].cartesian.mask[0, 0].cpu().numpy())
    outer = outside_calibration(mask)
    if outer.sum() < LEAST_OUTER_SAMPLES:
        return Adaptation(noise_level, ones, start_gamma)
    trial = _draw(rng, outer, TRIAL_SHARE)
    seen = mask & ~trial

    updates = min(1 + slices // SLICES_PER_UPDATE, MOST_UPDATES)
    draws = [_draw(rng, outer & seen, FIT_SHARE) for _ in range(updates)]
    updates *= options.fpc or options.rpa
    fit = _Fit(prior.skips, noise.device, len(draws), options, start_gamma)
    # The first update runs the unfitted sampler, so it also gives the trial its yardstick.
    unfitted = [
        fit.update(predictor, seen & ~held_out, held_out, trial)
        for held_out, predictor in zip(draws[:updates], cycle(predictors))
    ][:1]

    def try_out(delta: Tensor | None, log_gamma: Tensor, known: Sequence[float] = ()) -> float:
        errors = (
            predictor.errors(seen & ~draws[0], [trial], delta, log_gamma)[0].item()
            for predictor in predictors[len(known) :]
        )
        return float(np.mean([*known, *errors]))

    # Try γ, then δ, each against the best so far.
    kept_gamma = torch.zeros_like(fit.log_gamma)
    best = try_out(None, kept_gamma, unfitted)
    gamma_kept = delta_kept = None
    if options.rpa:
        tried = try_out(None, fit.log_gamma)
        if gamma_kept := tried < best * (1 - MARGIN):
            best, kept_gamma = tried, fit.log_gamma
    if options.fpc:
        tried = try_out(fit.delta, kept_gamma)
        if delta_kept := tried < best * (1 - MARGIN):
            best = tried
    factor = kept_gamma.exp().item()
    return Adaptation(
        noise_level=noise_level,
        delta=fit.course[-1].delta if delta_kept else ones,
        gamma=start_gamma * factor,
        gamma_factor=factor,
        course=tuple(fit.course),
        delta_kept=delta_kept,
        gamma_kept=gamma_kept,
        fpc_stop=updates * options.fpc,
        rpa_stop=updates * options.rpa,
        held_out_error=best**0.5,
    )


def _draw(rng: np.random.Generator, pool: Mask, share: float) -> Mask:
    """A random share of the pool."""
    drawn = np.zeros_like(pool)
    drawn.flat[rng.choice(np.flatnonzero(pool), max(1, round(share * pool.sum())), False)] = True
    return drawn


def _as_lines(problem: Problem) -> Problem:
    """Lines that are all cut alike, as by an asymmetric echo, are whole lines of a softer image."""
    mask = problem.cartesian.mask
    lines = mask.any(2, keepdim=True)
    if problem.has_lines or not torch.equal(mask, lines & mask.any(3, keepdim=True)):
        return problem
    encoding = CartesianEncoding(problem.encoding.maps, lines)
    return replace(
        problem, encoding=encoding, data=encoding.sample(problem.encoding.zero_fill(problem.data))
    )


def _strip(problem: Problem) -> Problem:
    """The run of columns with the most signal, if the columns are independent."""
    energy = power(problem.zero_filled).sum((0, 1, 3))
    if not problem.has_lines or len(energy) <= STRIP_COLUMNS:
        return problem
    start = int(energy.unfold(0, STRIP_COLUMNS, 1).sum(1).argmax())
    return problem.columns(slice(start, start + STRIP_COLUMNS))
