"""Random receive arrays."""

import math

import numpy as np
import torch
from torch import Tensor

from recon_core.physics.compression import compression
from recon_core.physics.fourier import root_sum_of_squares
from recon_core.simulation.fields import Rng, grid, log_uniform, normal, smooth_fields

COARSE = 48


def random_coils(rng: Rng, coils: int, shape: tuple[int, ...]) -> Tensor:
    """Sensitivities [coils, height, width] of loops around the field of view or on two sides."""
    rows, columns = grid(COARSE, COARSE)
    turn = rng.uniform(0, 2 * math.pi)
    radius, falloff = rng.uniform(1.0, 1.7), rng.uniform(1.0, 3.0)
    plates = rng.random() < 0.2
    rings = coils > 8 and rng.random() < 0.7
    fields = []
    for coil in range(coils):
        angle = turn + 2 * math.pi * (coil + rng.normal(0, 0.12)) / coils
        if plates:
            angle = round(turn) * math.pi / 2 + math.pi * (coil % 2 + 0.6 * (coil / coils - 0.5))
        distance = radius * rng.uniform(0.92, 1.1)
        offset = torch.complex(rows, 0 * columns) + 1j * columns
        offset = offset - distance * complex(math.cos(angle), math.sin(angle))
        depth = rng.uniform(0.3, 1.2 if rings else 0.55)
        strength = (offset.abs() ** 2 + depth**2) ** (-falloff / 2) * log_uniform(rng, 0.8, 1.25)
        direction = (offset * complex(-math.cos(angle), math.sin(angle))).imag / distance
        fields.append(torch.polar(strength, rng.uniform(0.5, 1.8) * direction + rng.uniform(0, 7)))
    ripple = torch.complex(*smooth_fields(rng, 2 * coils, (COARSE, COARSE), 3).chunk(2))
    maps = torch.stack(fields) * (ripple * log_uniform(rng, 0.02, 0.3)).exp()
    maps = maps / root_sum_of_squares(maps, 0) ** min(rng.uniform(0.4, 1.3), 1)
    return _upsample(maps, shape)


def random_array(rng: Rng, coils: int, shape: tuple[int, ...], keep: int) -> Tensor:
    """As `random_coils`, or loops close to the skin, compressed to at most `keep` virtual coils."""
    is_close = rng.random() < 0.55
    maps = _close_loops(rng, coils) if is_close else random_coils(rng, coils, (COARSE, COARSE))
    if coils > keep:
        maps = torch.tensordot(compression(maps.flatten(1), keep), maps, 1)
    return _upsample(maps, shape)


def _close_loops(rng: Rng, coils: int) -> Tensor:
    """Loops on an ellipse or an arc of it. The phase winds round each, as a real one's does."""
    rows, columns = grid(COARSE, COARSE)
    arc = 2 * math.pi if rng.random() < 0.8 else rng.uniform(0.8, 1.5) * math.pi
    angles = rng.uniform(0, 7) + arc * (torch.arange(coils) + 0.15 * normal(rng, coils)) / coils
    tall, wide = rng.uniform(0.8, 1.5) * np.exp(rng.normal(0, 0.1, 2))
    places = torch.complex(tall * angles.cos(), wide * angles.sin())[:, None, None]
    offsets = torch.complex(*torch.broadcast_tensors(rows, columns)) - places
    # In a large array, many loops lie above or below the slice.
    depths = rng.uniform(0.25, 0.6) + normal(rng, coils, 1, 1).abs() * (0.5 if coils > 8 else 0.1)
    distance = torch.hypot(offsets.abs(), depths)
    direction = offsets - 0.6 * depths * places.sgn()
    delay = rng.uniform(0, 1.5) * distance + 7 * normal(rng, coils, 1, 1)
    strength = distance ** -rng.uniform(1.3, 3) * (0.2 * normal(rng, coils, 1, 1)).exp()
    maps = torch.polar(strength, delay) * direction / torch.hypot(direction.abs(), 0.5 * depths)
    ripple = torch.complex(*smooth_fields(rng, 2 * coils, (COARSE, COARSE), 4).chunk(2))
    maps = maps * (ripple * log_uniform(rng, 0.02, 0.25)).exp()
    return maps / root_sum_of_squares(maps, 0) ** min(rng.uniform(0.5, 1.2), 1)


def _upsample(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    parts = torch.nn.functional.interpolate(
        torch.view_as_real(maps).permute(0, 3, 1, 2), shape, mode="bilinear", align_corners=True
    )
    return torch.complex(parts[:, 0], parts[:, 1])
