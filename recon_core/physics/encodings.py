"""The SENSE operator A = M F S.

Inside the core, images are [batch, sets, readout, phase] and coil data is [batch, coils, readout,
phase]: phase encoding comes last, where the FFT is fastest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sense:
    """Coil maps, Fourier transform and sampling.

    The transform is the plain FFT of a centred image. It differs from the centred transform by a
    shift and a phase ramp, which cancel in every use, and it saves four copies per application.

    Attributes:
        maps: [batch, sets, coils, readout, phase].
        mask: Boolean, in the FFT's order. [1, phase] for whole lines, which need no transform along
            the readout and leave every column a problem of its own. Otherwise [readout, phase].
    """

    maps: Tensor
    mask: Tensor

    @property
    def has_lines(self) -> bool:
        return len(self.mask) == 1

    @property
    def axes(self) -> tuple[int, ...]:
        """The image axes that the sampling couples."""
        return (-1,) if self.has_lines else (-2, -1)

    def expand(self, image: Tensor) -> Tensor:
        """S: the coil images."""
        coils = self.maps[:, 0] * image[:, 0, None]
        for index in range(1, self.maps.shape[1]):
            coils.addcmul_(self.maps[:, index], image[:, index, None])
        return coils

    def combine(self, coils: Tensor) -> Tensor:
        """S^H."""
        image = self._conjugate_maps[:, :, 0] * coils[:, 0, None]
        for index in range(1, coils.shape[1]):
            image.addcmul_(self._conjugate_maps[:, :, index], coils[:, index, None])
        return image

    def sample(self, coils: Tensor) -> Tensor:
        """M F."""
        return torch.fft.fftn(coils, dim=self.axes, norm="ortho") * self._complex_mask

    def zero_fill(self, data: Tensor) -> Tensor:
        """(M F)^H."""
        return torch.fft.ifftn(data * self._complex_mask, dim=self.axes, norm="ortho")

    def forward(self, image: Tensor) -> Tensor:
        return self.sample(self.expand(image))

    def adjoint(self, data: Tensor) -> Tensor:
        return self.combine(self.zero_fill(data))

    def normal(self, image: Tensor) -> Tensor:
        """A^H A, where most of a data step's time goes."""
        return _SelfAdjoint.apply(image, self._normal)

    def _normal(self, image: Tensor) -> Tensor:
        data = torch.fft.fftn(self.expand(image), dim=self.axes).mul_(self._normalising_mask)
        return self.combine(torch.fft.ifftn(data, dim=self.axes, norm="forward"))

    @cached_property
    def _conjugate_maps(self) -> Tensor:
        return self.maps.conj_physical()

    @cached_property
    def _complex_mask(self) -> Tensor:
        return self.mask.to(self.maps.dtype)

    @cached_property
    def _normalising_mask(self) -> Tensor:
        """The mask with the 1/N of both transforms in it."""
        return self._complex_mask / self.mask.numel()


class _SelfAdjoint(torch.autograd.Function):
    """A self-adjoint operator is its own gradient, so nothing need be stored for it."""

    @staticmethod
    def forward(context: Any, image: Tensor, operator: Any) -> Tensor:
        context.operator = operator
        return operator(image)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.operator(gradient), None
