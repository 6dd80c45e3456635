"""The score prior as a denoiser of complex images (Tweedie's formula, preconditioned as in EDM)."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.prior.unet import UNet
from recon_core.runtime.device import network_dtype

SIGMA_DATA = 0.3
WIDTHS = (48, 96, 112)


class Denoiser(Protocol):
    """What a sampler needs of a score prior. Bright tissue has a magnitude near 1."""

    skips: int

    def __call__(self, x: Tensor, sigma: Tensor, delta: Tensor | None = None) -> Tensor:
        """The clean image expected, given x [batch, height, width] with noise of σ [batch] in each
        of its real and imaginary parts. δ is [skips, 2]; None is the unchanged network."""


def to_channels(images: Tensor) -> Tensor:
    """Complex [batch, n, height, width] as real [batch, 2n, height, width]."""
    return torch.view_as_real(images).permute(0, 1, 4, 2, 3).flatten(1, 2)


def to_complex(channels: Tensor) -> Tensor:
    pairs = channels.unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2)
    return torch.view_as_complex(pairs.contiguous())


def preconditioning(sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """EDM's gains for the input, the skip and the output, each [batch, 1, 1, 1]."""
    sigma = sigma.reshape(-1, 1, 1, 1)
    gain = (sigma**2 + SIGMA_DATA**2).rsqrt()
    return gain, (SIGMA_DATA * gain) ** 2, sigma * SIGMA_DATA * gain


def level_condition(sigma: Tensor) -> Tensor:
    """A noise level on the scale that a network takes it in."""
    return (sigma / 0.05).log() / 2


def run_network(
    network: UNet,
    channels: Tensor,
    conditions: Tensor,
    delta: Tensor | None,
    memory: Sequence[Tensor] = (),
    depth: int | None = None,
    frames: int = 1,
) -> tuple[Tensor, list[Tensor]]:
    """Run on any size, channels last and in the device's fastest precision. Returns float32."""
    height, width = channels.shape[-2:]
    channels = channels.to(network_dtype(channels.device), memory_format=torch.channels_last)
    padding = (0, -width % network.multiple, 0, -height % network.multiple)
    if any(padding):
        channels = functional.pad(channels, padding, mode="replicate")
    output, remembered = network(channels, conditions, delta, memory, depth, frames)
    output = output[..., :height, :width]
    return output.to(torch.float32, memory_format=torch.contiguous_format), remembered


class ScorePrior(nn.Module):
    """A `Denoiser` trained by score matching alone."""

    def __init__(self, widths: Sequence[int] = WIDTHS):
        super().__init__()
        self.architecture = {"widths": list(widths)}
        self.skips = len(widths)
        self.network = UNet(2, 2, 1, widths)

    def forward(self, x: Tensor, sigma: Tensor, delta: Tensor | None = None) -> Tensor:
        gain_in, gain_skip, gain_out = preconditioning(sigma)
        channels = to_channels(x[:, None])
        conditions = level_condition(sigma)[:, None]
        output, _ = run_network(self.network, gain_in * channels, conditions, delta)
        return to_complex(gain_skip * channels + gain_out * output)[:, 0]
