"""The forward operators A, from images to samples. Each kind of sampling is one class.

Inside the physics and the methods, images are [batch, sets, readout, phase] and coil images are
[batch, coils, readout, phase]: phase encoding comes last, where the FFT is fastest. `preparation`
turns the axes on the way in, and `coil_images` on the way out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recon_core.physics.compression import compression
from recon_core.physics.sampling import has_whole_lines, outside_calibration
from recon_core.types import Mask

T = TypeVar("T")


def cached(function: Callable[[Any], T]) -> "cached_property[T]":
    """Before Python 3.12, `cached_property` makes the threads of all batches take turns."""
    descriptor = cached_property(function)
    vars(descriptor)["lock"] = nullcontext()
    return descriptor


def upload(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """The array on the device. To a GPU it goes through pinned memory, without a wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def entries(tensor: Tensor, index: slice) -> Tensor:
    """Some entries of a batch. A tensor with one entry holds for all."""
    return tensor if len(tensor) == 1 else tensor[index]


@dataclass(frozen=True)
class Encoding(ABC):
    """A = E S: the coil maps S, then a sampling E of each coil's image.

    Its fields are tensors whose first axis is the batch, or 1 where the batch shares them. On a
    grid, no operator reads a value on the host, so a CUDA graph can record them.

    Attributes:
        maps: [batch or 1, sets, coils, readout, phase].
    """

    maps: Tensor

    @property
    @abstractmethod
    def axes(self) -> tuple[int, ...]:
        """The image axes that the sampling couples, the last among them."""

    @property
    @abstractmethod
    def coverage(self) -> Tensor:
        """How much of each cell of k-space is measured, in the shape and order of a mask."""

    @property
    def sampled_share(self) -> Tensor:
        """Samples per pixel, which is 1 / acceleration, [batch or 1]."""
        return self.coverage.mean((1, 2, 3))

    @property
    def bands(self) -> int:
        """How many slices lie side by side along an image's phase axis."""
        return 1

    @abstractmethod
    def sample(self, coils: Tensor) -> Tensor:
        """E."""

    @abstractmethod
    def zero_fill(self, data: Tensor) -> Tensor:
        """E^H."""

    @abstractmethod
    def measured(self, data: Tensor) -> Tensor:
        """The data, with zeros in place of what this encoding does not sample."""

    @abstractmethod
    def split(self, rng: np.random.Generator, share: float) -> tuple[Self, Self]:
        """What is given, and a share of the outer lines or spokes that is held out."""

    @abstractmethod
    def common_samples(self, frames: int) -> Tensor:
        """Which of the data each run of so many frames has measured alike."""

    def in_kspace(self, data: Tensor) -> Tensor:
        """The data as the samples were measured, if it is kept in another form."""
        return data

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

    def forward(self, image: Tensor) -> Tensor:
        return self.sample(self.expand(image))

    def adjoint(self, data: Tensor) -> Tensor:
        return self.combine(self.zero_fill(data))

    def normal(self, image: Tensor) -> Tensor:
        """A^H A, where most of a data step's time goes."""
        return _SelfAdjoint.apply(image, self._normal)

    def __getitem__(self, index: slice) -> Self:
        parts = {field.name: entries(getattr(self, field.name), index) for field in fields(self)}
        return replace(self, **parts)

    def _normal(self, image: Tensor) -> Tensor:
        return self.adjoint(self.forward(image))

    @cached
    def _conjugate_maps(self) -> Tensor:
        return self.maps.conj_physical()


@dataclass(frozen=True)
class CartesianEncoding(Encoding):
    """E = M F: a Fourier transform and a mask. Its data has the shape of the coil images.

    F is the plain FFT of a centred image. It differs from the centred transform by a shift and a
    phase ramp, which cancel in every use, and it saves four copies per application.

    Attributes:
        mask: Boolean, in the FFT's order, [batch or 1, 1, readout, phase]. With a readout of 1 it
            stands for whole lines, which need no transform along the readout and leave every
            column a problem of its own.
    """

    mask: Tensor

    @classmethod
    def of(cls, maps: Tensor, masks: Mask) -> Self:
        """From centred masks, [batch or 1, phase, readout or 1]."""
        if has_whole_lines(masks):
            masks = masks[..., :1]
        return cls(maps, upload(np.fft.ifftshift(masks.mT, (-2, -1))[:, None], maps.device))

    @property
    def has_lines(self) -> bool:
        return self.mask.shape[-2] == 1

    @property
    def axes(self) -> tuple[int, ...]:
        return (-1,) if self.has_lines else (-2, -1)

    @property
    def coverage(self) -> Tensor:
        return self.mask.float()

    def sample(self, coils: Tensor) -> Tensor:
        return self.measured(torch.fft.fftn(coils, dim=self.axes, norm="ortho"))

    def zero_fill(self, data: Tensor) -> Tensor:
        return torch.fft.ifftn(self.measured(data), dim=self.axes, norm="ortho")

    def measured(self, data: Tensor) -> Tensor:
        return data * self._complex_mask

    def in_kspace(self, data: Tensor) -> Tensor:
        return torch.fft.fft(data, dim=-2, norm="ortho") if self.has_lines else data

    def split(self, rng: np.random.Generator, share: float) -> tuple[Self, Self]:
        """Where the sampling is by points, a point is one readout, or stands in for one."""
        masks = np.fft.fftshift(self.mask.numpy(force=True), (-2, -1))
        drawn = np.zeros_like(masks)
        for mask, chosen in zip(masks[:, 0], drawn[:, 0], strict=True):
            outer = np.flatnonzero(outside_calibration(mask))
            count = min(max(1, round(share * len(outer))), len(outer))
            chosen.flat[rng.choice(outer, count, replace=False)] = True
        held_out = upload(np.fft.ifftshift(drawn, (-2, -1)), self.mask.device)
        return replace(self, mask=self.mask & ~held_out), replace(self, mask=held_out)

    def common_samples(self, frames: int) -> Tensor:
        if len(self.mask) == 1:
            return self.mask
        return self.mask.unflatten(0, (-1, frames)).all(1).repeat_interleave(frames, 0)

    def columns(self, index: Tensor | slice) -> Self:
        """That of some readout positions. Only whole lines allow it."""
        return replace(self, maps=self.maps[..., index, :].contiguous())

    def compress_columns(self, data: Tensor, weights: Tensor, keep: int) -> tuple[Self, Tensor]:
        """With `keep` virtual coils, chosen for each column. Only whole lines allow it.

        `weights` says how much each pixel of each map set matters.
        """
        maps = self.maps.permute(0, 3, 2, 1, 4).contiguous()  # columns, coils, sets, phase
        weighted = maps[..., ::4] * weights.permute(0, 2, 1, 3)[:, :, None, :, ::4]
        mixing = compression(weighted.flatten(-2), keep)
        maps = (mixing @ maps.flatten(-2)).unflatten(-1, maps.shape[-2:]).permute(0, 3, 2, 1, 4)
        data = (mixing @ data.transpose(1, 2)).transpose(1, 2)
        return replace(self, maps=maps.contiguous()), data

    def _normal(self, image: Tensor) -> Tensor:
        data = torch.fft.fftn(self.expand(image), dim=self.axes).mul_(self._normalising_mask)
        return self.combine(torch.fft.ifftn(data, dim=self.axes, norm="forward"))

    @cached
    def _complex_mask(self) -> Tensor:
        return self.mask.to(self.maps.dtype)

    @cached
    def _normalising_mask(self) -> Tensor:
        """The mask with the 1/N of both transforms in it."""
        return self._complex_mask / self.mask[0].numel()


class _SelfAdjoint(torch.autograd.Function):
    """A self-adjoint operator is its own gradient, so nothing need be stored for it."""

    @staticmethod
    def forward(context: Any, image: Tensor, operator: Any) -> Tensor:
        context.operator = operator
        return operator(image)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.operator(gradient), None
