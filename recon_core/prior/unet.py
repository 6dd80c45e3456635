"""A small norm-free U-Net with additive skips, on which FPC acts."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.prior import winograd
from recon_core.prior.bands import scale_bands

EMBEDDING = 64
DEEP_LIMIT = 0.5  # as a root mean square over channels; held-out scans lose nothing by it


class Conv(nn.Module):
    """A convolution whose weight is a matrix: Muon needs one, and it is channels-last as it is."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0):
        super().__init__()
        self.size, self.stride = size, stride
        fan_in = inputs * size**2
        self.kernel = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, film: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`film` is a gain and a shift for the result, each [batch, outputs]."""
        if (self.size, self.stride) == (3, 1) and winograd.pays(x):
            gain, shift = film or (x.new_ones(len(x), len(self.bias)), 0)
            y = winograd.convolve(
                x.permute(0, 2, 3, 1), self.kernel, gain, gain * self.bias + shift
            )
            return y.permute(0, 3, 1, 2)
        kernel, bias = self.kernel.to(x.dtype), self.bias.to(x.dtype)
        if self.size == self.stride:
            patches = x.permute(0, 2, 3, 1).unflatten(2, (-1, self.size))
            patches = patches.unflatten(1, (-1, self.size)).transpose(2, 3).flatten(3)
            y = functional.linear(patches, kernel, bias).permute(0, 3, 1, 2)
        else:
            kernel = kernel.view(len(bias), self.size, self.size, -1).permute(0, 3, 1, 2)
            y = functional.conv2d(x, kernel, bias, self.stride, (self.size - self.stride) // 2)
        if film is None:
            return y
        gain, shift = (part[..., None, None].to(x.dtype) for part in film)
        return torch.addcmul(shift, y, gain)


class Branch(nn.Module):
    """Two convolutions, modulated by the conditions (FiLM)."""

    def __init__(self, width: int, is_limited: bool):
        super().__init__()
        self.is_limited = is_limited
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3, gain=0.3)
        self.film = nn.Linear(EMBEDDING, 2 * width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.film(embedding).chunk(2, 1)
        x = self.second(functional.silu(self.first(x, (1 + scale, shift))))
        if self.is_limited:
            x = x * (x.square().mean(1, keepdim=True) / DEEP_LIMIT**2).clamp(min=1).rsqrt()
        return x


class UNet(nn.Module):
    """Works at half resolution and below, one level per width. Sides must divide by `multiple`.

    With `memory`, each level also reads what it ended with in the call before (self-conditioning).
    That loop can run away in the deepest level, so its branches are limited at each pixel.
    """

    def __init__(
        self, inputs: int, outputs: int, conditions: int, widths: Sequence[int], memory: bool
    ):
        super().__init__()
        self.widths, self.multiple = list(widths), 2 ** len(widths)
        self.embed = nn.Sequential(
            nn.Linear(conditions, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.down = nn.ModuleList(
            [Conv(inputs, widths[0], 4, 2), *(Conv(a, b, 2, 2) for a, b in pairwise(widths))]
        )
        self.recall = nn.ModuleList(Conv(w, w, 1, gain=0) for w in widths if memory)
        limited = [False] * (len(widths) - 1) + [memory]
        self.encode = nn.ModuleList(map(Branch, widths, limited))
        self.middle = Branch(widths[-1], memory)
        self.decode = nn.ModuleList(map(Branch, widths, limited))
        self.up = nn.ModuleList(
            [
                Conv(widths[0], 4 * outputs, 3, gain=0),
                *(Conv(b, 4 * a, 1, gain=0.5) for a, b in pairwise(widths)),
            ]
        )

    def forward(
        self,
        x: Tensor,
        conditions: Tensor,
        delta: Tensor | None,
        memory: Sequence[Tensor] = (),
        depth: int | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the memory for the next call. δ is [levels, 2] or [batch, levels, 2].

        With a `depth`, only so many levels run, and memory stands in for the deeper ones.
        """
        embedding, depth = self.embed(conditions), depth or len(self.widths)
        skips = []
        for level in range(depth):
            x = self.down[level](x)
            if memory:
                x = x + self.recall[level](memory[level])
            x = x + self.encode[level](x, embedding)
            skips.append(x if delta is None else scale_bands(x, delta[..., level, :]))
        remembered = list(memory[depth:])
        x = self._rise(depth, remembered[0]) if remembered else self.middle(x, embedding)
        for level in reversed(range(depth)):
            x = x + skips[level]
            x = x + self.decode[level](x, embedding)
            remembered.insert(0, x)
            x = self._rise(level, x)
        return x, remembered

    def _rise(self, level: int, x: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.up[level](x), 2)
