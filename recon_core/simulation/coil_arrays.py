"""Random receive arrays."""

import math

import torch
from torch import Tensor

from recon_core.physics.fourier import root_sum_of_squares
from recon_core.simulation.fields import Rng, grid, log_uniform, smooth_fields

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
    parts = torch.nn.functional.interpolate(
        torch.view_as_real(maps).permute(0, 3, 1, 2), shape, mode="bilinear", align_corners=True
    )
    return torch.complex(parts[:, 0], parts[:, 1])
