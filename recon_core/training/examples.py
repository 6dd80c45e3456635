"""Small reconstruction problems with known answers, from simulated scans with estimated maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from recon_core.physics.compression import column_coils
from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.fourier import power, root_sum_of_squares, to_image
from recon_core.physics.preparation import MIN_NOISE, mix, prepare
from recon_core.physics.problem import Problem
from recon_core.runtime.reading import read_batch
from recon_core.simulation import masks
from recon_core.simulation.fields import Rng, blur, log_uniform
from recon_core.simulation.scans import add_noise, kspace_filter, random_scan
from recon_core.training.corpus import Corpus
from recon_core.training.feed import Block, Draw, own_examples, to_device
from recon_core.types import Mask, Measurements

ACCELERATIONS = (1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 8, 8, 8)
FRAME_ACCELERATIONS = (1, 2, 2, 3, 4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 8, 8, 8, 10)
# Very clean scans, usual ones, those of diffusion or a low field, and slices beyond the body.
NOISE_RANGES = ((0.0003, 0.003), (0.003, 0.06), (0.06, 0.2), (0.2, 20))
NOISE_SHARES = (0.1, 0.81, 0.075, 0.015)
SEPARATE_SHARE, UNWHITENED_SHARE, FILTERED_SHARE, UNSTEADY_SHARE = 0.2, 0.35, 0.15, 0.3
THINNED_SHARE = 0.12  # of the masks lack some lines, as when adaptation holds them out
SAMPLE_PIXELS = 128 * 128
AIR_WEIGHT = 0.3
USES = 10


class ExampleLayout(NamedTuple):
    """The shape of the examples in a block: so many `columns` of scans of `lines` × `samples`."""

    lines: int
    samples: int
    columns: int
    cg_steps: int
    frames: int = 1
    has_points: bool = False


# Narrow strips are cheap, and adaptation runs on them. Whole slices keep the network from relying
# on a border nearby. With one count of CG steps, stopping early would take over the part of γ.
STILL_LAYOUTS = (
    ExampleLayout(256, 256, 64, 5),
    ExampleLayout(192, 192, 80, 6),
    ExampleLayout(128, 128, 128, 10),
    ExampleLayout(224, 224, 72, 4),
    ExampleLayout(160, 192, 96, 8),
    ExampleLayout(256, 192, 32, 5),
    ExampleLayout(96, 112, 112, 12),
    ExampleLayout(192, 192, 192, 18),
    ExampleLayout(320, 224, 48, 6),
    ExampleLayout(256, 256, 256, 5),
    ExampleLayout(144, 144, 144, 6, has_points=True),
)
FRAME_LAYOUTS = (
    ExampleLayout(128, 128, 32, 6, frames=8),
    ExampleLayout(160, 160, 48, 8, frames=5),
    ExampleLayout(112, 112, 24, 7, frames=15),
    ExampleLayout(192, 160, 64, 5, frames=2),
    ExampleLayout(144, 128, 32, 10, frames=11),
)


class Example(NamedTuple):
    """A batch of problems, as the tensors that a CUDA graph takes, and their answers.

    Attributes:
        noise: The level that the sampler is told, which is not quite the true one.
        truth: The noise-free coil images, [batch, coils, readout, phase].
        magnitude: Their root sum of squares before the coils were compressed.
        weight: How much the error of each pixel counts.
    """

    maps: Tensor
    mask: Tensor
    data: Tensor
    eigenvalues: Tensor
    noise: Tensor
    truth: Tensor
    magnitude: Tensor
    weight: Tensor

    @property
    def problem(self) -> Problem:
        encoding = CartesianEncoding(self.maps, self.mask)
        return Problem(encoding, self.data, self.eigenvalues, self.noise, scale=self.noise)

    def mean(self, errors: Tensor, frames: int) -> Tensor:
        """The weighted mean of [batch, readout, phase] for each series."""
        weight = self.weight.reshape(len(errors) // frames, -1)
        return (errors.reshape(weight.shape) * weight).sum(1) / weight.sum(1)


class Examples:
    """An endless numbered sequence of blocks, which take the layouts in turn."""

    def __init__(self, corpus: Corpus, layouts: Sequence[ExampleLayout], seed: int):
        self.corpus, self.layouts, self.seed = corpus, layouts, seed

    def layout(self, number: int) -> ExampleLayout:
        return self.layouts[number % len(self.layouts)]

    def simulate(self, samples: int, rank: int, number: int) -> Block:
        layout = self.layout(number)
        pixels = layout.frames * layout.lines * layout.columns
        scans = own_examples(max(1, round(samples * SAMPLE_PIXELS / pixels)), rank)
        rngs = (np.random.default_rng([self.seed, number, scan]) for scan in scans)
        return default_collate([_simulate(self.corpus, layout, rng) for rng in rngs])

    def first(self, blocks: int, device: torch.device) -> list[tuple[ExampleLayout, Example]]:
        """One example of each of the first blocks."""
        found = (to_device(self.simulate(1, 0, number), device) for number in range(blocks))
        return [self.pose(Draw(n, n, block, 0, 0)) for n, block in enumerate(found)]

    def pose(self, draw: Draw) -> tuple[ExampleLayout, Example]:
        """Cut this use's columns from each scan, and measure them with its mask and noise."""
        layout, block, use = self.layout(draw.number), draw.block, draw.use

        def cut(name: str) -> Tensor:
            columns = block["columns"][:, use]
            columns = columns.view(len(columns), *[1] * (block[name].ndim - 3), -1, 1)
            return block[name].take_along_dim(columns, -2)

        def for_each_frame(tensor: Tensor) -> Tensor:
            return tensor.repeat_interleave(layout.frames, 0)

        gain = block["gain"][:, use].view(-1, 1, 1, 1)
        truth, magnitude = (cut("truth") * gain[..., None]).flatten(0, 1), cut("magnitude") * gain
        maps, mask = for_each_frame(cut("maps")), block["mask"][:, use].flatten(0, 1)[:, None]
        noise = draw.noise(self.seed, truth) * for_each_frame(block["filter"])[:, None]
        if not layout.has_points:
            noise = torch.fft.ifft(noise, dim=-2, norm="ortho")
        noise = noise * for_each_frame(block["sigma"][:, use])[..., None, None]
        encoding = CartesianEncoding(maps, mask)
        unsteady = block["unsteadiness"][:, use].flatten(0, 1)[:, None, None]
        data = encoding.measured(encoding.sample(truth) * unsteady + noise)
        told, eigenvalues, weight = block["told"][:, use], cut("eigenvalues"), cut("weight")
        eigenvalues, told, weight = map(for_each_frame, (eigenvalues, told, weight))
        answers = truth, magnitude.flatten(0, 1), weight
        return layout, Example(maps, mask, data, eigenvalues, told, *answers)


class _Protocol(NamedTuple):
    acceleration: int
    calibration: int
    may_be_separate: bool


def _simulate(corpus: Corpus, layout: ExampleLayout, rng: Rng) -> Block:
    """One scan with the maps that are found from it, and the draws for each of its uses."""
    shape = layout.lines, layout.samples
    kspace = random_scan(corpus.draw(rng, layout.frames > 1), rng, layout.frames, shape)
    edge = rng.uniform(0.3, 0.6) if rng.random() < FILTERED_SHARE else 10
    softness = log_uniform(rng, 0.01, 0.07)
    kspace = kspace * torch.fft.fftshift(kspace_filter(shape, edge, softness))
    protocol = _random_protocol(rng, layout, kspace.shape[1])
    noise = log_uniform(rng, *NOISE_RANGES[rng.choice(len(NOISE_RANGES), p=NOISE_SHARES)])

    lines = masks.random_frame_lines(rng, layout.frames, layout.lines, *protocol[:2])
    measured = add_noise(kspace, rng, noise).numpy() * lines[:, None, :, None]
    problem = prepare(read_batch(Measurements(measured[:, None])), torch.device("cpu"))
    assert problem.mixing is not None
    truth = to_image(mix(problem.mixing, kspace).mT) / problem.scale[0]
    magnitude = root_sum_of_squares(truth)
    maps, truth = _few_coils(problem, truth, layout)
    tissue = blur(magnitude.mean(0), 9) > 0.06
    strength = power(truth).sum((0, 1, 3))
    uses = [
        _use(rng, layout, protocol, noise / problem.scale[0].item(), strength, truth.shape[1])
        for _ in range(USES)
    ]
    return {
        "maps": maps[0],
        "eigenvalues": problem.eigenvalues[0],
        "truth": truth,
        "magnitude": magnitude,
        "weight": torch.where(tissue, 1, AIR_WEIGHT),
        "filter": kspace_filter((layout.columns, layout.lines), edge, softness),
        **default_collate(uses),
    }


def _random_protocol(rng: Rng, layout: ExampleLayout, coils: int) -> _Protocol:
    acceleration = int(rng.choice(ACCELERATIONS if layout.frames == 1 else FRAME_ACCELERATIONS))
    if coils <= 2:
        acceleration = (acceleration + 1) // 2
    calibration = masks.calibration_lines(layout.lines, max(acceleration, 3))
    if rng.random() < 0.25:
        calibration = int(rng.integers(10, min(33, layout.lines // 3 + 2)))
    return _Protocol(acceleration, calibration, acceleration <= min(4, coils / 2))


def _few_coils(problem: Problem, truth: Tensor, layout: ExampleLayout) -> tuple[Tensor, Tensor]:
    """The maps and the truth in as many coils as a data step keeps, filled up with empty ones."""
    keep, encoding = column_coils(problem.pixels), problem.cartesian
    if not layout.has_points and truth.shape[1] > keep:
        encoding, truth = encoding.compress_columns(truth, problem.column_weights, keep)
    padding = (0, 0, 0, 0, 0, keep - truth.shape[1])
    return functional.pad(encoding.maps, padding), functional.pad(truth, padding)


def _use(
    rng: Rng, layout: ExampleLayout, protocol: _Protocol, noise: float, strength: Tensor, coils: int
) -> Block:
    # Columns are more likely where there is signal.
    odds = strength.unfold(0, layout.columns, 1).sum(1).double().sqrt().numpy() + 1e-9
    columns = rng.choice(len(odds), p=odds / odds.sum()) + torch.arange(layout.columns)
    gain = log_uniform(rng, 0.8, 1.25)
    noise *= gain * log_uniform(rng, 0.75, 1.33)
    # Without a noise scan, noise from the body stays stronger in the first virtual coils.
    excess = rng.uniform(0, 0.9) * (rng.random() < UNWHITENED_SHARE)
    sigma = noise * (1 + excess * torch.linspace(1, 0, coils) ** 2)
    misjudged = np.exp(rng.normal(0, 0.6 if rng.random() < 0.1 else 0.12))
    # Pulse, breathing and drift make each line a little different, which draws faint ghosts.
    unsteadiness = log_uniform(rng, 0.002, 0.025) * (rng.random() < UNSTEADY_SHARE)
    steady = torch.ones(layout.frames, layout.lines, dtype=torch.complex64)
    return {
        "columns": columns.flip(0) if rng.random() < 0.5 else columns,
        "gain": torch.tensor(gain),
        "sigma": sigma,
        "told": (sigma.mean() * misjudged).clamp(min=MIN_NOISE),
        "unsteadiness": add_noise(steady, rng, unsteadiness),
        "mask": torch.from_numpy(np.fft.ifftshift(_mask(rng, layout, protocol).mT, (1, 2))),
    }


def _mask(rng: Rng, layout: ExampleLayout, protocol: _Protocol) -> Mask:
    """Centred, [frames, phase, readout or 1]."""
    # With a separate reference scan, even the centre of k-space is undersampled.
    embedded = not protocol.may_be_separate or rng.random() > SEPARATE_SHARE
    acceleration, calibration = protocol.acceleration, protocol.calibration * embedded
    if layout.has_points:
        return masks.random_points(rng, (layout.lines, layout.columns), acceleration, embedded)[
            None
        ]
    lines = masks.random_frame_lines(rng, layout.frames, layout.lines, acceleration, calibration)
    if rng.random() < THINNED_SHARE:
        is_central = abs(np.arange(layout.lines) - layout.lines // 2) <= max(calibration // 2, 6)
        lines &= is_central | (rng.random(lines.shape) > 0.18)
    return lines[..., None]
