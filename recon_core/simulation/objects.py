"""Turns a stored image into a plausible complex object: new framing, contrast, detail and phase."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from recon_core.simulation.fields import (
    Rng,
    blur,
    bright_level,
    grid,
    log_uniform,
    normal,
    smooth_fields,
)


def random_object(image: Tensor, rng: Rng, shape: tuple[int, int] | None = None) -> Tensor:
    """A complex object from an image or its frames, [..., height, width], at about their scale.

    A complex image keeps its contrast and phase. Without a `shape`, the sides divide by 16.
    """
    if shape is None:
        height, width = (max(round(n * rng.uniform(0.8, 1.15) / 16), 2) for n in image.shape[-2:])
        shape = 16 * height, 16 * width
    image = image / bright_level(image.abs())
    if image.is_complex():
        parts = _reframe(torch.stack([image.real, image.imag]), rng, shape)
        return torch.complex(parts[0], parts[1])
    magnitude = _reframe(_clear_air(image.clamp(min=0), rng), rng, shape).clamp(min=0)
    magnitude = _add_detail(vary_contrast(magnitude, rng), rng)
    return magnitude * torch.exp(1j * random_phase(magnitude.reshape(-1, *shape).mean(0), rng))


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
        phase += beside_air(local) * smooth_fields(rng, 1, shape, 10)[0] * log_uniform(rng, 0.3, 4)
    if rng.random() < 0.35:  # cavities, whose field can be steep enough to leave the k-space centre
        for down, across in rng.uniform(-0.7, 0.7, (rng.integers(1, 4), 2)):
            distance = torch.hypot(rows - down, columns - across) / rng.uniform(0.1, 0.4)
            phase += rng.normal(0, 6) * (1 + distance**2) ** -1.5
    if rng.random() < 0.45:  # chemical shift
        shift = rng.choice((-1, 1)) * min(log_uniform(rng, 0.3, 4), math.pi)
        phase += random_fat(local, rng) * shift
    return phase


def beside_air(magnitude: Tensor) -> Tensor:
    """1 in air, falling to 0 some ten pixels into the tissue."""
    return 1 - blur(blur((magnitude > 0.1).float(), 11), 11)


def random_fat(magnitude: Tensor, rng: Rng) -> Tensor:
    """A fat fraction: high in the bright tissue, or in that under the skin."""
    if rng.random() < 0.4:
        depth = blur((magnitude > 0.15).float(), 21)
        return torch.sigmoid((0.9 - depth) / 0.03) * (magnitude / 0.4).clamp(max=1)
    level = rng.uniform(0.4, 0.9) + 0.1 * smooth_fields(rng, 1, magnitude.shape, 4)[0]
    return torch.sigmoid((magnitude - level) / rng.uniform(0.02, 0.1))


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


def random_spots(rng: Rng, shape: tuple[int, ...], count: int) -> Tensor:
    """Ellipses of 1 to 12 pixels, each with a value of its own between −0.5 and 0.7."""
    reach = 8
    spots = torch.zeros(shape[0] + 2 * reach, shape[1] + 2 * reach)
    down, across = (reach * axis for axis in grid(2 * reach + 1, 2 * reach + 1))
    for _ in range(count):
        row, column = rng.integers(shape[0]), rng.integers(shape[1])
        stretch, shear = log_uniform(rng, 0.7, 1.4), rng.normal(0, 0.3)
        distance = torch.hypot(down * stretch, across / stretch + shear * down)
        inside = (log_uniform(rng, 0.6, 6) + 0.5 - distance).clamp(0, 1)
        window = spots[row : row + len(inside), column : column + len(inside)]
        window += inside * rng.uniform(-0.5, 0.7)
    return spots[reach:-reach, reach:-reach]


def vary_contrast(magnitude: Tensor, rng: Rng) -> Tensor:
    magnitude = magnitude ** log_uniform(rng, 0.7, 1.4)
    if rng.random() < 0.3:  # tissues change their order of brightness
        wave = torch.sin(magnitude * rng.uniform(3, 8) + rng.uniform(0, 2 * math.pi))
        magnitude = magnitude * (1 + rng.uniform(0.2, 0.5) * wave)
    shading = smooth_fields(rng, 1, magnitude.shape[-2:], 2)[0] * rng.uniform(0, 0.4)
    return magnitude * shading.exp()


def _clear_air(magnitude: Tensor, rng: Rng) -> Tensor:
    """Remove the noise floor that a magnitude image shows in air. It is not part of the object."""
    if rng.random() < 0.15:
        return magnitude
    floor = rng.uniform(0.03, 0.08)
    return magnitude * torch.sigmoid((blur(magnitude, 5) - floor) / (0.2 * floor))


def _add_detail(magnitude: Tensor, rng: Rng) -> Tensor:
    """What the stored images have too little of: sharp edges, small lesions, vessels and grain."""
    shape = magnitude.shape[-2:]
    if rng.random() < 0.5:  # Scanners smooth the images they store, but not raw data.
        magnitude = magnitude + rng.uniform(0, 0.9) * (magnitude - blur(magnitude, 3))
    tissue = (blur(magnitude, 5) / 0.3).clamp(0, 1) ** 2
    if rng.random() < 0.45:
        magnitude = magnitude + tissue * random_spots(rng, shape, int(log_uniform(rng, 3, 60)))
    if rng.random() < 0.15:
        waves = int(rng.integers(8, 30))
        course, presence = smooth_fields(rng, 2, shape, waves)
        width = rng.uniform(1, 2.5) * waves / max(shape)
        vessels = torch.exp(-((course / width) ** 2)) * (presence - rng.uniform(0, 1)).clamp(0, 1)
        magnitude = magnitude + tissue * vessels * rng.uniform(-0.5, 0.9)
    if rng.random() < 0.25:
        grain = blur(normal(rng, *shape), 3) * smooth_fields(rng, 1, shape, 8)[0].clamp(0, 1)
        magnitude = magnitude * (1 + grain * log_uniform(rng, 0.1, 0.6))
    return magnitude.clamp(min=0)


def _reframe(image: Tensor, rng: Rng, shape: tuple[int, int]) -> Tensor:
    """Mirror, turn, zoom a little and shift. What the image does not cover is air or its mirror."""
    height, width = image.shape[-2:]
    angle = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.4) * (rng.random() < 0.4)
    cos, sin = math.cos(angle), math.sin(angle)
    zoom = torch.tensor([log_uniform(rng, 0.92, 1.2) * rng.choice((-1, 1)), 1.0])
    zoom[1] = zoom[0].abs() * log_uniform(rng, 0.9, 1.1)
    turn = torch.tensor([[cos, -sin], [sin, cos]]) * zoom
    to_unit, from_unit = torch.tensor([[1 / width], [1 / height]]), torch.tensor(shape[::-1])
    matrix = torch.cat([to_unit * turn * from_unit, 0.06 * normal(rng, 2, 1)], 1).float()
    places = functional.affine_grid(matrix[None], [1, 1, *shape], align_corners=False)
    beyond = "reflection" if rng.random() < 0.35 else "zeros"
    frames = image.reshape(1, -1, height, width)
    moved = functional.grid_sample(frames, places, "bicubic", beyond, align_corners=False)
    return moved.reshape(*image.shape[:-2], *shape)
