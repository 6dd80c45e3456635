"""3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), with the matrices of Lavin and Gray (2016).

It needs a quarter of the multiplications. On a CPU, torch has only the direct method in channels
last. Images are [batch, height, width, channels] here, and a kernel is [outputs, 3 × 3 × inputs].
"""

from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight
from torch.utils.weak import WeakTensorKeyDictionary

TILE, PATCH = 4, 6
TILES_AT_ONCE = 256  # so that their spectra stay in the cache
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FROM_TAPS = torch.kron(_G, _G)
_SPECTRA = WeakTensorKeyDictionary()


@cache
def load() -> None:
    """Load or compile the loops now, so that the first scan does not wait for them."""
    convolve(torch.ones(1, 1, 1, 1), torch.ones(1, 9), torch.ones(1, 1), torch.ones(1, 1))


def convolve(x: Tensor, kernel: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """gain × (x convolved, with a padding of 1) + bias. Both are [batch, outputs]."""
    if not (torch.is_grad_enabled() and (gain.requires_grad or bias.requires_grad)):
        return _Convolution.apply(x, kernel, gain, bias)
    plain = _Convolution.apply(x, kernel, torch.ones_like(gain), torch.zeros_like(bias))
    return torch.addcmul(bias[:, None, None], plain, gain[:, None, None])


class _Convolution(torch.autograd.Function):
    """It takes the gain and the bias as constants."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        context.kernel = kernel
        context.save_for_backward(x if kernel.requires_grad else None, gain)
        return _apply(x, _spectrum(kernel, is_adjoint=False), gain, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, gain), kernel = context.saved_tensors, context.kernel
        gradient = gradient * gain[:, None, None]
        ones = gain.new_ones(len(gain), kernel.shape[1] // 9)
        for_x = _apply(gradient, _spectrum(kernel, is_adjoint=True), ones, torch.zeros_like(ones))
        if x is None:
            return for_x, None, None, None
        x, gradient = x.permute(0, 3, 1, 2), gradient.permute(0, 3, 1, 2)
        for_kernel = conv2d_weight(x, (len(kernel), x.shape[1], 3, 3), gradient, padding=1)
        return for_x, for_kernel.permute(0, 2, 3, 1).flatten(1), None, None


def _spectrum(kernel: Tensor, is_adjoint: bool) -> Tensor:
    """[36, inputs, outputs], or the other way round. It is kept until the kernel changes."""
    version, known = _SPECTRA.get(kernel, (None, {}))
    if version != kernel._version:
        _SPECTRA[kernel] = kernel._version, (known := {})
    if is_adjoint not in known:
        taps = kernel.detach().view(len(kernel), 9, -1)
        taps = taps.flip(1).permute(1, 0, 2) if is_adjoint else taps.permute(1, 2, 0)
        known[is_adjoint] = torch.tensordot(_FROM_TAPS, taps, 1)
    return known[is_adjoint]


def _apply(x: Tensor, spectrum: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, inputs = x.shape
    rows, columns, outputs = -(-height // TILE), -(-width // TILE), spectrum.shape[2]
    images, gains, biases = (a.detach().contiguous().numpy() for a in (x.flatten(2), gain, bias))
    # torch aligns its arrays, so that the last bit of a product does not depend on their place.
    result = x.new_empty(batch, rows, TILE, columns, TILE, outputs)
    band = max(1, TILES_AT_ONCE // columns)
    for first in range(0, batch * rows, band):
        count = min(band, batch * rows - first)
        spectra = x.new_empty(PATCH, PATCH, count, columns, inputs)
        _loops().to_spectra(images, first, spectra.numpy())
        products = torch.bmm(spectra.view(PATCH**2, -1, inputs), spectrum).numpy()
        rows_of_tiles = products.reshape(PATCH, PATCH, count, -1)
        _loops().to_images(rows_of_tiles, first, gains, biases, result.numpy())
    return result.view(batch, rows * TILE, -1, outputs)[:, :height, :width]


@cache
def _loops() -> ModuleType:
    """Loaded on first use, since other devices and precisions need not wait for their compiler."""
    from recon_core.prior import tiles

    return tiles
