"""RPA and FPC: fit the noise level and δ to a scan, by how well they predict held-out samples.

Both run the very sampler that then solves the scan, on a narrow strip of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from recon_core.methods.biasrecon.graphs import sample_or_replay
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.physics.compression import SMALL_MATRIX
from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.fourier import power
from recon_core.physics.preparation import MIN_NOISE
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import TINY, Adam
from recon_core.types import Adaptation, AdaptationStep, Options

# High accelerations gain from more CG steps. A small matrix can afford them sooner.
CG_STEPS, MORE_CG_STEPS = 6, 12
HIGH_ACCELERATION, HIGH_FOR_SMALL_MATRIX = 5, 2.8
STRIP_COLUMNS = 32
HELD_OUT_SHARE = 0.15
BLIND_NOISE = 0.02  # between what suits clean scans, about 0.01, and noisy ones
MAX_ASSUMED_NOISE = 0.25  # the most that training tells the network
# RPA tries powers of this ratio to the estimated noise level. A strip's error is itself noisy, so
# each step must lower its logarithm by so much: little upwards, where a wrong estimate does harm.
NOISE_RATIO, RAISING_PENALTY, LOWERING_PENALTY = 2.5, 0.01, 0.12
# Without strips, each trial solves whole images. A scan must have so many for each of those.
MIN_IMAGES_PER_TRIED = 8
# FPC gains little, so only a scan that is long enough to hide its cost gets it.
MAX_UPDATES, IMAGES_PER_UPDATE = 8, 32
DELTA_RATE = 0.03  # for one update; n updates go √n times as far
TAU = 20.0  # the weight of the held-out error against ½ ‖δ − 1‖²
MARGIN = 0.002  # by which δ must lower the error of samples that its fit never saw


@dataclass(frozen=True)
class Sampler:
    """The sampler as it is set for one scan."""

    prior: GuidedPrior
    cg_steps: int
    frames: int

    @classmethod
    def of(cls, prior: GuidedPrior, problem: Problem) -> "Sampler":
        acceleration = 1 / problem.encoding.sampled_share.mean().item()
        is_small = problem.pixels <= SMALL_MATRIX
        needs_more = acceleration > (HIGH_FOR_SMALL_MATRIX if is_small else HIGH_ACCELERATION)
        joins = problem.is_sequence and problem.may_join and prior.joins_frames
        frames = len(problem) if joins else 1
        return cls(prior, MORE_CG_STEPS if needs_more else CG_STEPS, frames)

    def __call__(self, problem: Problem, noise: Tensor, delta: Tensor | None) -> Tensor:
        problem = replace(problem, noise=noise)
        return sample_or_replay(self.prior, problem, self.cg_steps, delta, self.frames)


def assumed_noise(problem: Problem, factor: float | None) -> Tensor:
    """The level that the sampler is told. Without RPA there is no factor, and one level for all.

    A slice that heavy noise has scaled down holds less signal than the prior expects, which would
    then take some noise for it. So such a slice is said to be noisier.
    """
    if factor is None:
        return torch.full_like(problem.noise, BLIND_NOISE)
    return (factor * problem.noise_level).clamp(MIN_NOISE, MAX_ASSUMED_NOISE)


@dataclass(frozen=True)
class _Split:
    """A strip's samples: those that the sampler is given, and those that it must predict."""

    sampler: Sampler
    given: Problem
    held_out: Problem

    @classmethod
    def of(cls, sampler: Sampler, strip: Problem, rng: np.random.Generator) -> "_Split":
        return cls(sampler, *map(strip.only, strip.encoding.split(rng, HELD_OUT_SHARE)))

    def error(self, factor: float | None, delta: Tensor | None = None) -> Tensor:
        """‖y − A x‖² / ‖y‖² on the held-out samples."""
        x = self.sampler(self.given, assumed_noise(self.given, factor), delta)
        data = self.held_out.data
        return power(data - self.held_out.encoding.forward(x)).sum() / (power(data).sum() + TINY)


def fit_adaptation(
    sampler: Sampler, probes: Sequence[Problem], images: int, options: Options
) -> Adaptation:
    """Adapt to a scan of so many images from a few of its slices. A longer one can afford more."""
    rng = np.random.default_rng(options.seed)
    strips = [_strip(_as_lines(probe)).compressed for probe in probes]
    splits = [_Split.of(sampler, strip, rng) for strip in strips]
    ones = (1.0,) * (2 * sampler.prior.skips)

    def gamma(factor: float | None) -> float:
        noise = torch.cat([assumed_noise(strip, factor) for strip in strips]).median()
        return sampler.prior.schedule(noise).gamma[-1].item()

    factor = 1.0 if options.rpa else None
    noise_level = torch.cat([strip.noise_level for strip in strips]).median().item()
    found = Adaptation(noise_level, ones, start := gamma(factor))
    is_affordable = strips[0].has_lines or images >= MIN_IMAGES_PER_TRIED * sum(map(len, strips))
    if not (is_affordable and all(split.held_out.data.any() for split in splits)):
        return found
    if options.rpa:
        factor, errors = _search_noise(splits, noise_level)
        found = replace(
            found,
            gamma=gamma(factor),
            gamma_factor=gamma(factor) / start,
            noise_factor=factor,
            course=tuple(AdaptationStep(ones, gamma(f), None, e) for f, e in errors.items()),
            gamma_kept=factor != 1,
            rpa_stop=len(errors),
        )
        error, before = min(errors.values()), errors.get(factor)
    else:
        error = before = _mean_error(splits, factor)
    if options.fpc and (updates := min(images // IMAGES_PER_UPDATE, MAX_UPDATES)):
        # The fit draws from the given samples alone, so the held-out ones can judge it.
        inner = [_Split.of(sampler, each.given, rng) for each in islice(cycle(splits), updates)]
        delta, steps = _fit_delta(inner, factor, gamma(factor))
        if before is None:  # The search ended between two of its trials.
            before = _mean_error(splits, factor)
        after = _mean_error(splits, factor, delta)
        is_kept = after < before * (1 - MARGIN)
        error = after if is_kept else before
        found = replace(
            found,
            delta=steps[-1].delta if is_kept else ones,
            course=(*found.course, *steps),
            delta_kept=is_kept,
            fpc_stop=updates,
        )
    return replace(found, held_out_error=error**0.5)


def _mean_error(splits: list[_Split], factor: float | None, delta: Tensor | None = None) -> float:
    return float(np.mean([split.error(factor, delta).item() for split in splits]))


def _search_noise(splits: list[_Split], estimate: float) -> tuple[float, dict[float, float]]:
    """RPA: the best factor on the estimated noise level, and the error of each that was tried.

    It steps downhill until the error rises, and then takes the vertex of a parabola.
    """
    errors: dict[float, float] = {}

    def cost(power: int) -> float:
        factor = NOISE_RATIO**power
        if factor not in errors:
            errors[factor] = _mean_error(splits, factor)
        penalty = RAISING_PENALTY * power**2 if power > 0 else -LOWERING_PENALTY * power
        return math.log(errors[factor] + TINY) + penalty

    # The curve is convex, so a step down gains less than a step up loses.
    start = cost(0)
    slope = cost(1) - start
    if 0 <= slope < LOWERING_PENALTY:
        return 1.0, errors
    best, direction = 0, 1 if slope < 0 else -1
    while cost(best + direction) < cost(best):
        best += direction
        if not MIN_NOISE < estimate * NOISE_RATIO**best < MAX_ASSUMED_NOISE:
            return NOISE_RATIO**best, errors
    if best == 0:
        return 1.0, errors
    below, middle, above = map(cost, (best - 1, best, best + 1))
    offset = (below - above) / (2 * (below - 2 * middle + above) + TINY)
    return NOISE_RATIO ** (best + offset), errors


def _fit_delta(
    splits: list[_Split], factor: float | None, gamma: float
) -> tuple[Tensor, list[AdaptationStep]]:
    """FPC: one update of Adam on each split."""
    delta = splits[0].given.noise.new_ones(splits[0].sampler.prior.skips, 2).requires_grad_()
    optimiser, steps = Adam(delta, DELTA_RATE / len(splits) ** 0.5), []
    for split in splits:
        with torch.enable_grad():
            error = split.error(factor, delta)
            loss = TAU * (error + TINY).log() + (delta - 1).square().sum() / 2
            loss.backward()
        optimiser.step()
        delta.detach().clamp_(0, 2)
        steps.append(AdaptationStep(tuple(delta.flatten().tolist()), gamma, error.item()))
    return delta.detach(), steps


def _as_lines(problem: Problem) -> Problem:
    """Lines that are all cut alike, as by an asymmetric echo, are whole lines of a softer image."""
    if type(problem.encoding) is not CartesianEncoding:
        return problem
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
