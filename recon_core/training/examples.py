"""Small reconstruction problems with known answers, from simulated scans with estimated maps."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.fourier import power, to_image
from recon_core.physics.preparation import mix, prepare
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import Mask
from recon_core.runtime.reading import read_batch
from recon_core.simulation.fields import Rng, log_uniform
from recon_core.simulation.masks import calibration_lines, random_lines, random_points
from recon_core.simulation.scans import add_noise, random_scan
from recon_core.training.corpus import Corpus
from recon_core.types import Measurements

ACCELERATIONS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 8, 8)
NOISE_RANGE = (0.002, 0.07)
# Narrow strips are cheap. Wide ones keep the network from relying on a border nearby.
STRIP_PIXELS = (6144, 6144, 8192, 16384)
POINT_MASK_SHARE, SEPARATE_SHARE, UNWHITENED_SHARE = 0.12, 0.22, 0.3
# Maps cost more than a strip, so each scan gives several, spaced apart in the order of training.
USES_PER_SCAN, SPACING = 4, 7


@dataclass(frozen=True)
class Example:
    """A problem of one slice, and its noise-free coil images [1, coils, readout, phase]."""

    problem: Problem
    truth: Tensor


@dataclass(frozen=True)
class _Scan:
    example: Example
    noise: float
    acceleration: int
    calibration: int


class Examples:
    """An endless numbered sequence. Each example depends on the seed and its number alone."""

    def __init__(self, corpus: Corpus, seed: int, device: torch.device):
        self.corpus, self.seed, self.device = corpus, seed, device
        self._scan = lru_cache(2 * USES_PER_SCAN * SPACING)(self._simulate)

    def whole(self, number: int) -> Example:
        return self._simulate(number).example

    def part(self, number: int) -> Example:
        """Some columns of a scan, or a block of it, with a mask and noise of their own."""
        rng = np.random.default_rng([self.seed, 1, number])
        scan = self._scan(number // USES_PER_SCAN + number % USES_PER_SCAN * SPACING)
        whole, truth = scan.example.problem, scan.example.truth
        energy = power(truth[0]).sum(0).cpu()
        # With a separate reference scan, even the centre of k-space is undersampled.
        embedded = rng.random() > SEPARATE_SHARE or scan.acceleration > min(4, len(truth[0]) / 2)
        if rng.random() < POINT_MASK_SHARE:
            columns, lines = (_window(rng, energy.sum(axis), 96) for axis in (1, 0))
            samples, count = energy[columns, lines].shape
            mask = random_points(rng, (count, samples), scan.acceleration, embedded)
        else:
            count = energy.shape[1]
            width = int(rng.choice(STRIP_PIXELS)) // count // 8 * 8
            columns, lines = _window(rng, energy.sum(1), width), slice(None)
            mask = random_lines(rng, count, scan.acceleration, scan.calibration * embedded)[:, None]
        maps, eigenvalues, truth = (
            array[..., columns, lines].contiguous()
            for array in (whole.encoding.maps, whole.eigenvalues, truth)
        )
        encoding = CartesianEncoding.of(maps, mask[None])
        # Without a noise scan, noise from the body stays stronger in the first virtual coils.
        excess = rng.uniform(0, 0.7) * (rng.random() < UNWHITENED_SHARE)
        gains = 1 + excess * torch.linspace(1, 0, truth.shape[1], device=self.device) ** 2
        data = encoding.sample(add_noise(truth, rng, scan.noise * gains[:, None, None]))
        return Example(Problem(encoding, data, eigenvalues, whole.noise, whole.scale), truth)

    def _simulate(self, number: int) -> _Scan:
        rng = np.random.default_rng([self.seed, 0, number])
        kspace = random_scan(self.corpus.draw(rng), rng)
        coils, lines = kspace.shape[:2]
        acceleration = int(rng.choice(ACCELERATIONS))
        if coils <= 2:
            acceleration = (acceleration + 1) // 2
        calibration = calibration_lines(lines, max(acceleration, 3))
        if rng.random() < 0.25:
            calibration = int(rng.integers(10, min(33, lines // 3 + 2)))
        mask: Mask = random_lines(rng, lines, acceleration, calibration)
        noise = log_uniform(rng, *NOISE_RANGE)
        measured = add_noise(kspace, rng, noise).numpy() * mask[:, None]
        problem = prepare(read_batch(Measurements(measured[None])), self.device)
        assert problem.mixing is not None
        truth = to_image(mix(problem.mixing, kspace[None].to(self.device)).mT) / problem.scale
        return _Scan(
            Example(problem, truth), noise / problem.scale.item(), acceleration, calibration
        )


def _window(rng: Rng, energy: Tensor, width: int) -> slice:
    """A run of indices, more likely where there is signal."""
    width = min(max(width, 8), len(energy))
    odds = energy.unfold(0, width, 1).sum(1).double().sqrt().numpy() + 1e-9
    start = int(rng.choice(len(odds), p=odds / odds.sum()))
    return slice(start, start + width)
