"""The encoding of radial, spiral and any other sampling off the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recon_core.physics import nufft
from recon_core.physics.encodings import Encoding, cached, upload
from recon_core.physics.nufft import Floats
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import MIN_KEPT_CENTRE
from recon_core.physics.solvers import fit_data

COVERED_CENTRE = 4  # The radius that even a few spokes fill.
FIT_GAMMA, FIT_STEPS = 1000.0, 8


@dataclass(frozen=True)
class TrajectoryEncoding(Encoding):
    """E = √W N: a non-uniform Fourier transform, and the root of each sample's density weight.

    The weights make E^H E about 1 where k-space is covered, as a mask does, so that the same few
    iterations and the same prior serve. Its data is [batch, coils, samples, readouts].

    `normal` is a convolution, on the device. N itself runs on the host, a few times a batch.

    Attributes:
        points: k along the image's readout and phase axis, [batch or 1, samples, readouts, 2].
        gains: √W, and 0 where there is no sample, [batch or 1, 1, samples, readouts].
    """

    points: Tensor
    gains: Tensor

    @classmethod
    def of(cls, maps: Tensor, trajectories: Sequence[Floats]) -> Self:
        """From each entry's points as a `Trajectory` has them, or one for all."""
        shape = (maps.shape[-2], maps.shape[-1])
        points = np.stack(trajectories).transpose(0, 2, 1, 3)[..., ::-1]
        is_inside = np.abs(points / shape).max(-1) <= 0.5
        weights = np.zeros(is_inside.shape, np.float32)
        for entry, inside in enumerate(is_inside):
            weights[entry, inside] = nufft.density_weights(points[entry, inside], shape)
        points = np.where(is_inside[..., None], points, np.float32(0)).copy()
        return cls(maps, upload(points, maps.device), upload(weights[:, None] ** 0.5, maps.device))

    @property
    def axes(self) -> tuple[int, ...]:
        return (-2, -1)

    @property
    def coverage(self) -> Tensor:
        rows, columns = self._shape
        row, column = self.points.round().long().flatten(1, 2).unbind(-1)
        cells = self.gains.new_zeros(len(self.gains), rows * columns)
        cells.scatter_add_(1, row % rows * columns + column % columns, self.gains.flatten(1) ** 2)
        return cells.view(-1, 1, rows, columns).clamp(max=1)

    @property
    def sampled_share(self) -> Tensor:
        return (self.gains**2).sum((1, 2, 3)) / self.maps[0, 0, 0].numel()

    @property
    def noise_gain(self) -> Tensor:
        """What the weights leave of the noise's σ in a typical cell of k-space, [batch or 1]."""
        return ((self.gains**4).sum((1, 2, 3)) / (self.gains**2).sum((1, 2, 3))).sqrt()

    def sample(self, coils: Tensor) -> Tensor:
        return _Transform.apply(coils, self, False) * self.gains

    def zero_fill(self, data: Tensor) -> Tensor:
        return _Transform.apply(data * self.gains, self, True)

    def measured(self, data: Tensor) -> Tensor:
        return data * (self.gains > 0)

    def in_kspace(self, data: Tensor) -> Tensor:
        gains = self.gains / self.noise_gain.reshape(-1, 1, 1, 1)
        return data * torch.where(gains > 0, 1 / gains, 0)

    def split(self, rng: np.random.Generator, share: float) -> tuple[Self, Self]:
        entries, _, readouts, _ = self.points.shape
        ranks = rng.random((entries, 1, 1, readouts)).argsort()
        drawn = upload(ranks < max(1, round(share * readouts)), self.gains.device)
        held_out = drawn & (self.points.norm(dim=-1)[:, None] > MIN_KEPT_CENTRE)
        given, hidden = (replace(self, gains=self.gains * part) for part in (~held_out, held_out))
        return given, hidden

    def common_samples(self, frames: int) -> Tensor:
        return self.points.norm(dim=-1)[:, None] < COVERED_CENTRE

    def transform(self, values: Tensor, is_adjoint: bool) -> Tensor:
        """N, or N^H, of each entry of a batch."""
        paths = self.points.flatten(1, 2).expand(len(values), -1, -1).numpy(force=True)
        results = [
            nufft.to_grid(coils.reshape(len(coils), -1), points, self._shape)
            if is_adjoint
            else nufft.to_points(coils, points).reshape(-1, *self.points.shape[1:3])
            for coils, points in zip(values.numpy(force=True), paths, strict=True)
        ]
        return upload(np.stack(results), values.device)

    def _normal(self, image: Tensor) -> Tensor:
        """The doubled grid is four of the image's size, half a cell apart, and none is padded.

        A processor takes one coil at a time, which stays in its cache.
        """
        coils = self.expand(image)
        for part in [coils] if coils.is_cuda else coils.split(1, 1):
            total = torch.zeros_like(part)
            for ramp, conjugate, transfer in self._quarters:
                spectrum = torch.fft.fft2(part * ramp).mul_(transfer)
                total.addcmul_(torch.fft.ifft2(spectrum, norm="forward"), conjugate)
            part.copy_(total)
        return self.combine(coils)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.maps.shape[-2], self.maps.shape[-1]

    @cached
    def _quarters(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The ramp that shifts to each grid, its conjugate, and E^H E's spectrum on that grid."""
        weights, paths = (t.numpy(force=True) for t in (self.gains**2, self.points.flatten(1, 2)))
        kernels = [
            nufft.point_spread(entry.ravel(), points, self._shape)
            for entry, points in zip(weights, paths, strict=True)
        ]
        kernel = upload(np.fft.ifftshift(kernels, (-2, -1)), self.maps.device)
        spectrum = torch.fft.fft2(kernel, norm="forward").real[:, None]
        rows, columns = (torch.arange(size, device=kernel.device) / size for size in self._shape)
        quarters = []
        for down, across in np.ndindex(2, 2):
            ramp = torch.exp(-1j * np.pi * (down * rows[:, None] + across * columns))
            transfer = spectrum[..., down::2, across::2].to(kernel.dtype).contiguous()
            quarters.append((ramp, ramp.conj_physical(), transfer))
        return quarters


def fit_coil_images(samples: Tensor, points: Floats, size: int) -> Tensor:
    """The least-squares images [slices, coils, phase, readout] of [slices, coils, samples]."""
    encoding = TrajectoryEncoding.of(samples.new_ones(1, 1, 1, size, size), [points[None]])
    unit = torch.view_as_real(samples).abs().amax().clamp(min=torch.finfo().tiny)
    data = (samples / unit).flatten(0, 1)[:, None, :, None] * encoding.gains
    ones = torch.ones(len(data))
    images = fit_data(Problem(encoding, data, ones, ones, ones), None, FIT_GAMMA * ones, FIT_STEPS)
    return unit * images[:, 0].mT.unflatten(0, samples.shape[:2])


class _Transform(torch.autograd.Function):
    """The gradient of N is N^H, and the other way round."""

    @staticmethod
    def forward(context: Any, values: Tensor, encoding: Any, is_adjoint: bool) -> Tensor:
        context.encoding, context.is_adjoint = encoding, is_adjoint
        return encoding.transform(values, is_adjoint)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.encoding.transform(gradient, not context.is_adjoint), None, None
