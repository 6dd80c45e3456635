"""A small norm-free U-Net with additive skips, on which FPC acts."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.prior import winograd
from recon_core.prior.bands import scale_bands
from recon_core.runtime.device import network_dtype

EMBEDDING = 64


class Conv(nn.Module):
    """A convolution whose weight is a matrix: Muon needs one, and it is channels-last as it is."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0):
        super().__init__()
        self.size, self.stride = size, stride
        self.uses_winograd = False
        fan_in = inputs * size**2
        self.kernel = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, film: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`film` is a gain and a shift for the result, each [batch, outputs]."""
        if self.uses_winograd:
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
    """Two convolutions, modulated by the conditions (FiLM).

    `limit` bounds the result at each pixel, as a root mean square over the channels.
    """

    def __init__(self, width: int, limit: float | None):
        super().__init__()
        self.limit = limit
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3, gain=0.3)
        self.film = nn.Linear(EMBEDDING, 2 * width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.film(embedding).chunk(2, 1)
        x = self.second(functional.silu(self.first(x, (1 + scale, shift))))
        if self.limit:
            x = x * (x.square().mean(1, keepdim=True) / self.limit**2).clamp(min=1).rsqrt()
        return x


class Exchange(nn.Module):
    """Tells each frame how the one before, the one after and the mean of all differ from it."""

    def __init__(self, width: int):
        super().__init__()
        self.mix = Conv(3 * width, width, 1, gain=0)

    def forward(self, x: Tensor, frames: int) -> Tensor:
        series = x.permute(0, 2, 3, 1).unflatten(0, (-1, frames))
        steps = functional.pad(series.diff(dim=1), (0, 0, 0, 0, 0, 0, 1, 1))
        others = torch.cat([steps[:, :-1], steps[:, 1:], series.mean(1, keepdim=True) - series], -1)
        return x + self.mix(others.flatten(0, 1).permute(0, 3, 1, 2))


class UNet(nn.Module):
    """Works at half resolution and below, one level per width. Sides must divide by `multiple`.

    Args:
        memory: Each level also reads what it ended with in the call before (self-conditioning).
        deep_limit: Bounds the deepest level's branches, since that loop can run away there.
        depth: How many levels it has weights for, by default all.
        exchanges: Whether the frames of a series can see each other.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        conditions: int,
        widths: Sequence[int],
        memory: bool = False,
        deep_limit: float | None = None,
        depth: int | None = None,
        exchanges: bool = False,
    ):
        super().__init__()
        self.multiple = 2 ** len(widths)
        own, limits = widths[:depth], [*[None] * (len(widths) - 1), deep_limit]
        self.embed = nn.Sequential(
            nn.Linear(conditions, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.down = nn.ModuleList(
            [Conv(inputs, widths[0], 4, 2), *(Conv(a, b, 2, 2) for a, b in pairwise(own))]
        )
        self.recall = nn.ModuleList(Conv(w, w, 1, gain=0) for w in own if memory)
        self.exchange_down = nn.ModuleList(Exchange(w) for w in own if exchanges)
        self.encode = nn.ModuleList(map(Branch, own, limits))
        if len(own) == len(widths):
            self.middle = Branch(widths[-1], deep_limit)
        self.exchange_up = nn.ModuleList(Exchange(w) for w in own if exchanges)
        self.decode = nn.ModuleList(map(Branch, own, limits))
        rises = (Conv(b, 4 * a, 1, gain=0.5) for a, b in pairwise(widths[: len(own) + 1]))
        self.up = nn.ModuleList([Conv(widths[0], 4 * outputs, 3, gain=0), *rises])

    def forward(
        self,
        x: Tensor,
        conditions: Tensor,
        delta: Tensor | None,
        memory: Sequence[Tensor] = (),
        depth: int | None = None,
        frames: int = 1,
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the memory for the next call. δ is [levels, 2] or [batch, levels, 2].

        With a `depth`, only so many levels run, and memory stands in for the deeper ones. Each run
        of `frames` entries of the batch is one series.
        """
        embedding, depth = self.embed(conditions), depth or len(self.encode)
        skips = []
        for level in range(depth):
            x = self.down[level](x)
            if memory:
                x = x + self.recall[level](memory[level])
            if frames > 1:
                x = self.exchange_down[level](x, frames)
            x = x + self.encode[level](x, embedding)
            skips.append(x if delta is None else scale_bands(x, delta[..., level, :]))
        remembered = list(memory[depth:])
        x = rise(self.up[depth](remembered[0])) if remembered else self.middle(x, embedding)
        for level in reversed(range(depth)):
            x = x + skips[level]
            if frames > 1:
                x = self.exchange_up[level](x, frames)
            x = x + self.decode[level](x, embedding)
            remembered.insert(0, x)
            x = rise(self.up[level](x))
        return x, remembered


def rise(x: Tensor) -> Tensor:
    """`pixel_shuffle` by 2. Unlike torch's, it keeps the channels last on CUDA too."""
    batch, channels, height, width = x.shape
    blocks = x.permute(0, 2, 3, 1).unflatten(3, (channels // 4, 2, 2)).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


def place(model: nn.Module, device: torch.device) -> None:
    """Move a model to the device, and choose the convolution that is fastest there."""
    model.to(device)
    winograd_pays = device.type == "cpu" and network_dtype(device) == torch.float32
    for layer in model.modules():
        if isinstance(layer, Conv) and (layer.size, layer.stride) == (3, 1):
            layer.uses_winograd = winograd_pays
            if winograd_pays:
                winograd.load()
