"""Turns a stored image into a plausible complex object: new framing, contrast and phase."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from recon_core.simulation.fields import Rng, blur, bright_level, grid, log_uniform, smooth_fields


def random_object(image: Tensor, rng: Rng) -> Tensor:
    """A complex object from a magnitude image. A complex image keeps its contrast and phase."""
    image = image / bright_level(image.abs())
    if rng.random() < 0.5:
        image = image.T
    image = image.flip([axis for axis in (0, 1) if rng.random() < 0.5])
    if image.is_complex():
        return _reframe(image, rng)
    magnitude = _reframe(_vary_contrast(_clear_air(image.clamp(min=0), rng), rng), rng)
    return torch.polar(magnitude, random_phase(magnitude, rng))


def random_phase(magnitude: Tensor, rng: Rng) -> Tensor:
    """From nearly flat, as in a spin echo, to the folds and fat-water jumps of a gradient echo."""
    shape = magnitude.shape
    rows, columns = grid(*shape)
    phase = smooth_fields(rng, 1, shape, 3)[0] * rng.uniform(0, 1.5)
    phase += math.pi * (rng.normal(0, 0.4) * rows + rng.normal(0, 0.4) * columns)
    phase += smooth_fields(rng, 1, shape, 12)[0] * log_uniform(rng, 0.01, 0.5)
    roughness = log_uniform(rng, 0.015, 0.5)
    local = blur(magnitude, 3)
    phase += (local - blur(local, 9)) * rng.normal(0, 2 * roughness)
    phase += smooth_fields(rng, 1, shape, int(rng.integers(30, 120)))[0] * 0.4 * roughness
    if rng.random() < 0.4:  # susceptibility, strongest beside air
        air = 1 - blur(blur((local > 0.1).float(), 11), 11)
        phase += air * smooth_fields(rng, 1, shape, 10)[0] * log_uniform(rng, 0.3, 4)
    if rng.random() < 0.35:  # cavities, whose field can be steep enough to leave the k-space centre
        for down, across in rng.uniform(-0.7, 0.7, (rng.integers(1, 4), 2)):
            distance = torch.hypot(rows - down, columns - across) / rng.uniform(0.1, 0.4)
            phase += rng.normal(0, 6) * (1 + distance**2) ** -1.5
    if rng.random() < 0.45:  # chemical shift of the bright tissue, or of that under the skin
        level = rng.uniform(0.4, 0.9) + 0.1 * smooth_fields(rng, 1, shape, 4)[0]
        fat = torch.sigmoid((local - level) / rng.uniform(0.02, 0.1))
        if rng.random() < 0.4:
            depth = blur((local > 0.15).float(), 21)
            fat = torch.sigmoid((0.9 - depth) / 0.03) * (local / 0.4).clamp(max=1)
        phase += fat * rng.choice((-1, 1)) * min(log_uniform(rng, 0.3, 4), math.pi)
    return phase


def random_shapes(rng: Rng, size: int = 320) -> Tensor:
    """The magnitude of a test phantom: flat discs and blocks within a larger one."""
    rows, columns = grid(size, size)
    image = torch.zeros(size, size)
    for index in range(rng.integers(1, 25)):
        radius = log_uniform(rng, 0.015, 0.35) if index else rng.uniform(0.5, 0.95)
        down, across = rng.normal(0, 0.3 if index else 0.04, 2)
        order = int(rng.choice((2, 2, 8)))
        stretch = log_uniform(rng, 0.7, 1.4)
        distance = ((rows - down) * stretch) ** order + (columns - across) ** order
        inside = (distance < radius**order) & ((image > 0) | (index == 0))
        image[inside] = rng.uniform(0.01, 1.2) if index else 0.8
    return image


def _clear_air(magnitude: Tensor, rng: Rng) -> Tensor:
    """Remove the noise floor that a magnitude image shows in air. It is not part of the object."""
    if rng.random() < 0.15:
        return magnitude
    floor = rng.uniform(0.03, 0.08)
    return magnitude * torch.sigmoid((blur(magnitude, 5) - floor) / (0.2 * floor))


def _vary_contrast(magnitude: Tensor, rng: Rng) -> Tensor:
    magnitude = magnitude ** log_uniform(rng, 0.7, 1.35)
    if rng.random() < 0.25:  # tissues change their order of brightness
        wave = torch.sin(magnitude * rng.uniform(3, 8) + rng.uniform(0, 2 * math.pi))
        magnitude = magnitude * (1 + rng.uniform(0.2, 0.5) * wave)
    return magnitude * (smooth_fields(rng, 1, magnitude.shape, 2)[0] * rng.uniform(0, 0.4)).exp()


def _reframe(image: Tensor, rng: Rng) -> Tensor:
    """Crop or add a margin, to sides that divide by 16."""
    padding: list[int] = []
    for size in reversed(image.shape):
        change = max(round(size * rng.uniform(0.8, 1.15) / 16), 2) * 16 - size
        before = round(change * rng.uniform(0.3, 0.7))
        padding += [before, change - before]
    return functional.pad(image, padding)
