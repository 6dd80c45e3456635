"""Cases from held-out magnitude images, with simulated phase, coils and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
import torch
from torch import Tensor

from recon_core.physics.fourier import crop, root_sum_of_squares, to_image, to_kspace
from recon_core.simulation.coil_arrays import random_coils
from recon_core.simulation.fields import bright_level, complex_normal
from recon_core.simulation.objects import random_phase
from recon_core.training.corpus import as_tensor, split_by_subject
from recon_core.types import ComplexArray, Slice

COILS = 8


@dataclass(frozen=True)
class SimulatedScanner:
    """One slice's phase and coils, and one draw of noise. It can scan changed copies of the slice.

    Attributes:
        magnitude: The slice, with bright tissue at 1.
        sensitivity: Coils times phase, [coils, height, width], with a root sum of squares of 1.
    """

    magnitude: Tensor
    sensitivity: Tensor
    noise: Tensor

    @classmethod
    def of(cls, item: Slice, side: int, noise: float, seed: int) -> "SimulatedScanner":
        """For the slice at a resolution of at most `side` pixels."""
        rng = np.random.default_rng(seed)
        image = as_tensor(item).abs()
        shape = [round(size * min(1, side / max(image.shape)) / 8) * 8 for size in image.shape]
        magnitude = to_image(crop(to_kspace(image), *map(min, shape, image.shape))).abs()
        magnitude = magnitude / bright_level(magnitude)
        coils = random_coils(rng, COILS, magnitude.shape)
        phase = torch.exp(1j * random_phase(magnitude, rng))
        sensitivity = coils / root_sum_of_squares(coils, 0) * phase
        return cls(magnitude, sensitivity, noise * complex_normal(rng, *sensitivity.shape))

    def scan(self, magnitude: Tensor) -> ComplexArray:
        return (to_kspace(self.sensitivity * magnitude) + self.noise).numpy()


def held_out_slices(slices: Sequence[Slice], count: int) -> list[Slice]:
    """The middle slices of subjects that training holds out, taking the anatomies in turn."""
    subjects: dict[str, dict[str, list[Slice]]] = {}
    for item in split_by_subject(slices)[1]:
        subjects.setdefault(item.anatomy, {}).setdefault(item.subject, []).append(item)
    middles = [[own[len(own) // 2] for own in group.values()] for group in subjects.values()]
    return [item for item in chain(*zip_longest(*middles)) if item is not None][:count]
