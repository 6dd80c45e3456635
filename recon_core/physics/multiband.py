"""The encoding of simultaneous slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon_core.physics.encodings import CartesianEncoding


@dataclass(frozen=True)
class MultibandEncoding(CartesianEncoding):
    """E = M Σ P F / √bands: each band's k-space, with its phase for each line, is added up.

    The bands of a group lie side by side along the image's phase axis. So a group is one entry of
    the batch, and whole lines still leave every column a problem of its own.

    Attributes:
        phases: P / √bands, in the FFT's order, [1, bands, 1, phase].
    """

    phases: Tensor

    @classmethod
    def with_shifts(cls, single: CartesianEncoding, shifts: Sequence[float]) -> Self:
        """`single` has the mask of the sum, and the maps of all bands."""
        size, device = single.mask.shape[-1], single.mask.device
        lines = torch.fft.fftfreq(size, 1 / size, device=device)
        turns = torch.outer(torch.tensor(shifts, device=device).float(), lines)
        phases = torch.exp(-2j * math.pi * turns) / len(shifts) ** 0.5
        return cls(single.maps, single.mask, phases[None, :, None])

    @property
    def bands(self) -> int:
        return self.phases.shape[1]

    @property
    def coverage(self) -> Tensor:
        return self.mask.float() / self.bands

    def sample(self, coils: Tensor) -> Tensor:
        bands = torch.fft.fftn(self._apart(coils), dim=self.axes, norm="ortho")
        return self.measured((bands * self.phases).sum(2))

    def zero_fill(self, data: Tensor) -> Tensor:
        bands = self.measured(data)[:, :, None] * self.phases.conj()
        return torch.fft.ifftn(bands, dim=self.axes, norm="ortho").transpose(2, 3).flatten(3)

    def _normal(self, image: Tensor) -> Tensor:
        return self.adjoint(self.forward(image))

    def _apart(self, coils: Tensor) -> Tensor:
        """[batch, coils, bands, readout, phase]."""
        return coils.unflatten(-1, (self.bands, -1)).transpose(2, 3)
