"""Frames of one slice, made from a still object: motion, contrast passages, echoes, diffusion."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from recon_core.simulation.fields import Rng, blur, complex_normal, grid, log_uniform, smooth_fields
from recon_core.simulation.objects import beside_air, random_fat, random_spots, vary_contrast


def random_frames(still: Tensor, rng: Rng, count: int) -> Tensor:
    """Complex [count, height, width], by one or two kinds of change."""
    frames, kind = still.expand(count, -1, -1), rng.random()
    if kind < 0.38:
        frames = _echoes(still, rng, count)
    elif kind < 0.62:
        frames = _passage(still, rng, count)
    elif kind < 0.7:
        frames = _weightings(still, rng, count)
    if kind > 0.7 or rng.random() < (0.1 if kind < 0.38 else 0.6):
        frames = _move(frames, rng)
    return frames


def disturb(frames: Tensor, rng: Rng) -> Tensor:
    """What no other frame can tell: flow, a drifting field, spots in one frame, and flicker."""
    count, shape = len(frames), frames.shape[1:]
    magnitude = blur(frames.abs().mean(0), 3)
    if rng.random() < 0.4:
        vessels = blur(random_spots(rng, shape, int(rng.integers(3, 30))), 3)
        pulse = _curves(rng, 1, count)[0, :, None, None] * vessels
        frames = frames * torch.exp(pulse * complex(rng.normal(0, 0.7), rng.normal(0, 3)))
    if rng.random() < 0.5:
        drift = _curves(rng, 2, count).T @ smooth_fields(rng, 2, shape, 3).flatten(1)
        frames = frames * torch.exp(1j * log_uniform(rng, 0.02, 0.5) * drift.view_as(frames))
    if rng.random() < 0.5:
        spots = torch.stack([random_spots(rng, shape, int(rng.integers(4))) for _ in frames])
        frames = frames + spots * frames.sgn() * (magnitude / 0.3).clamp(max=1)
    if rng.random() < 0.65:
        where = smooth_fields(rng, 1, shape, 5)[0].mul(rng.uniform(0, 0.8)).exp()
        where = where * magnitude ** rng.choice((0, 0, 0.5, 1))
        frames = frames + where * log_uniform(rng, 0.004, 0.1) * complex_normal(rng, count, *shape)
    return frames


def _echoes(still: Tensor, rng: Rng, count: int) -> Tensor:
    """Decay that follows the tissue. Gradient echoes also turn with the field, and fat beats."""
    magnitude, shape = blur(still.abs(), int(rng.choice((1, 3)))), still.shape
    times = torch.arange(count)[:, None, None].float()
    wave = torch.sin(magnitude * rng.uniform(2, 8) + rng.uniform(0, 2 * math.pi))
    air = beside_air(magnitude)
    rate = (0.6 * wave + 0.3 * smooth_fields(rng, 1, shape, 8)[0] + rng.uniform(0, 2) * air).exp()
    frames = still * torch.exp(-times / count * rate * log_uniform(rng, 0.1, 1.5))
    if rng.random() < 0.25:
        return frames
    field = smooth_fields(rng, 1, shape, 3)[0] + 2 * air * smooth_fields(rng, 1, shape, 12)[0]
    field += 0.3 * smooth_fields(rng, 1, shape, 10)[0] + rng.normal(0, 0.2) * magnitude
    frames = frames * torch.exp(1j * times * field * log_uniform(rng, 0.05, 0.9))
    if rng.random() < 0.7:
        fat = random_fat(magnitude, rng) * rng.uniform(0.7, 1)
        beat = torch.exp(1j * (times * rng.uniform(-math.pi, math.pi) + rng.normal(0, 1)))
        frames = frames * (1 - fat + fat * beat)
    return frames


def _passage(still: Tensor, rng: Rng, count: int) -> Tensor:
    """A few tissues, each of which takes up contrast agent at a time of its own."""
    magnitude, shape = still.abs(), still.shape
    times, gain = torch.linspace(0, 1, count)[:, None, None], torch.ones(count, *shape)
    for _ in range(rng.integers(2, 6)):
        tissue = torch.exp(-(((magnitude - rng.uniform(0.2, 1.2)) / rng.uniform(0.1, 0.4)) ** 2))
        region = smooth_fields(rng, 1, shape, int(rng.integers(3, 14)))[0] - rng.uniform(-0.5, 1)
        tissue = tissue * torch.sigmoid(region * log_uniform(rng, 3, 30))
        if rng.random() < 0.25:
            tissue = random_spots(rng, shape, 20).abs() * 2
        since = (times - rng.uniform(-0.1, 0.7)).clamp(min=0) / log_uniform(rng, 0.05, 0.5)
        plateau = rng.random()
        curve = (1 - plateau) * since**2 * torch.exp(2 - 2 * since) + plateau * since.tanh()
        gain = gain + tissue * curve * log_uniform(rng, 0.3, 3)
    return still * gain


def _weightings(still: Tensor, rng: Rng, count: int) -> Tensor:
    """Each frame has a contrast and a smooth phase of its own, as diffusion volumes have."""
    magnitude, share = still.abs(), rng.uniform(0.3, 1)
    varied = torch.stack(
        [magnitude.lerp(vary_contrast(magnitude, rng), share) for _ in range(count)]
    )
    phase = smooth_fields(rng, count, still.shape, int(rng.integers(2, 6))) * rng.uniform(0, 2)
    if rng.random() < 0.5:
        varied[1:] *= rng.uniform(0.25, 0.8)
    return varied * still.sgn() * torch.exp(1j * phase)


def _move(frames: Tensor, rng: Rng) -> Tensor:
    """Smooth displacements of up to some pixels, of all the object or of a region, as a heart's."""
    count, shape = len(frames), frames.shape[1:]
    rows, columns = grid(*shape)
    shifts = torch.zeros(count, 2, *shape)
    for curve in _curves(rng, int(rng.integers(1, 4)), count):
        field = smooth_fields(rng, 2, shape, int(rng.integers(1, 12)))
        down, across = rng.normal(0, 0.25, 2)
        distance = torch.hypot(rows - down, columns - across) / log_uniform(rng, 0.15, 1.2)
        size = log_uniform(rng, 0.3, 5) * 2 / max(shape)
        shifts += curve[:, None, None, None] * (field * size * torch.exp(-(distance**4)))
    places = torch.stack(torch.broadcast_tensors(columns, rows)) + shifts
    parts = torch.stack([frames.real, frames.imag], 1)
    moved = functional.grid_sample(parts, places.movedim(1, -1), "bicubic", align_corners=True)
    return torch.complex(moved[:, 0], moved[:, 1])


def _curves(rng: Rng, curves: int, count: int) -> Tensor:
    """Courses over time, [curves, count], of about unit variance: mostly smooth, some erratic."""
    waves = count if rng.random() < 0.2 else int(rng.integers(1, 5))
    return smooth_fields(rng, curves, (count, 1), waves)[..., 0]
