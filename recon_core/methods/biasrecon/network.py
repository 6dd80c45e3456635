"""The score prior after tuning through the sampler, with the schedule that was learned with it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.physics.espirit import spread
from recon_core.physics.fourier import power
from recon_core.prior.denoiser import (
    WIDTHS,
    ScorePrior,
    level_condition,
    preconditioning,
    run_network,
    to_channels,
    to_complex,
)
from recon_core.prior.unet import UNet

STEPS, CG_STEPS = 6, 5
FULL_STEPS = 2
PHASE_BLUR, PHASE_FLOOR = 2.0, 0.02  # in pixels, and as a share of bright tissue


class Schedule(NamedTuple):
    """Each is [steps + 1, batch, 1, 1, 1]. Step 0 is the data step that makes the first image."""

    sigma: Tensor
    gamma: Tensor
    noise_reuse: Tensor
    momentum: Tensor


class Estimate(NamedTuple):
    """The denoised image, how uncertain each of its pixels is, and the network's memory."""

    image: Tensor
    spread: Tensor
    memory: list[Tensor]


class GuidedPrior(nn.Module):
    """A denoiser for both map sets that also sees what the last data step changed.

    `depths` is the number of the network's levels that run in each step, by default all.
    """

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        steps: int = STEPS,
        cg_steps: int = CG_STEPS,
        depths: Sequence[int] | None = None,
    ):
        super().__init__()
        self.skips, self.steps, self.cg_steps = len(widths), steps, cg_steps
        self.depths = list(depths or [self.skips] * steps)
        allowed = set(range(1, self.skips + 1))
        if len(self.depths) != steps or self.depths[0] != self.skips or set(self.depths) - allowed:
            raise ValueError(f"the depths {self.depths} do not fit its steps and levels")
        self.architecture = {
            "widths": list(widths),
            "steps": steps,
            "cg_steps": cg_steps,
            "depths": self.depths,
        }
        # In: two images, two corrections, two eigenvalues. Out: two images, two spreads.
        self.network = UNet(10, 6, 3, widths, memory=True)
        self.tuning = nn.Parameter(torch.zeros(6 * (steps + 1)))

    @classmethod
    def from_score(cls, score: ScorePrior) -> "GuidedPrior":
        """That score prior on the first set, its deepest level limited. All that is added is 0."""
        guided = cls(score.network.widths, depths=_depths(STEPS, score.skips))
        ours = guided.state_dict()
        for name, value in score.state_dict().items():
            target = ours[name].zero_()
            if name == "network.down.0.kernel":
                target, value = (v.view(len(v), 16, -1) for v in (target, value))
            target[tuple(map(slice, value.shape))] = value
        return guided

    def with_steps(self, steps: int) -> "GuidedPrior":
        """This network with its schedule spread over another number of steps, to be tuned again."""
        other = GuidedPrior(self.network.widths, steps, self.cg_steps, _depths(steps, self.skips))
        other.network = self.network
        tuning = self.tuning.detach().view(1, 6, -1)
        denoising = functional.interpolate(
            tuning[..., 1:], steps, mode="linear", align_corners=True
        )
        other.tuning.data = torch.cat([tuning[..., :1], denoising], -1).flatten()
        return other

    def schedule(self, noise: Tensor, assumed_noise: Tensor) -> Schedule:
        """σ for this noise level, and γ = (σ / σ_noise)² as far as the maps are exact."""
        level, rise, trust, floor, reuse, momentum = 4 * self.tuning.view(6, -1, 1, 1, 1, 1)
        noise, assumed_noise = noise.reshape(-1, 1, 1, 1), assumed_noise.reshape(-1, 1, 1, 1)
        fraction = torch.linspace(0, 1, self.steps + 1, device=noise.device).view_as(level)
        sigma = torch.hypot(0.2 * 0.1**fraction * level.exp(), 0.7 * noise * rise.exp())
        gamma = sigma**2 / ((assumed_noise * trust.exp()) ** 2 + (0.004 * floor.exp()) ** 2)
        return Schedule(sigma, gamma, 0.5 + reuse, momentum)

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        correction: Tensor,
        eigenvalues: Tensor,
        scan: Tensor,
        memory: Sequence[Tensor],
        delta: Tensor | None,
        depth: int | None = None,
    ) -> Estimate:
        """P2 on x [batch, 2, height, width]. `scan` holds the conditions of `scan_conditions`."""
        gain_in, gain_skip, gain_out = preconditioning(sigma)
        phase = _local_phase(x.detach()[:, :1])
        channels, correction = to_channels(x * phase.conj()), correction * phase.conj()
        inputs = [gain_in * channels, to_channels(correction) / sigma, 2 * eigenvalues - 1]
        conditions = torch.cat([level_condition(sigma.reshape(-1, 1)), scan], 1)
        output, memory = run_network(
            self.network, torch.cat(inputs, 1), conditions, delta, memory, depth
        )
        image = to_complex(torch.addcmul(gain_skip * channels, gain_out, output[:, :4]))
        return Estimate(image * phase, spread(eigenvalues, output[:, 4:]), memory)


def scan_conditions(noise: Tensor, sampled_share: Tensor) -> Tensor:
    """The noise level and the acceleration, [batch, 2]."""
    acceleration = -(4 * sampled_share).log()
    return torch.stack([level_condition(3 * noise), acceleration.expand_as(noise)], 1)


def _depths(steps: int, levels: int) -> list[int]:
    """Coarse features settle early. Later steps reuse the deepest, and every other one all."""
    later = [max(1, levels - 1), 1] * steps
    return ([levels] * FULL_STEPS + later)[:steps]


def _local_phase(x: Tensor) -> Tensor:
    """The phase of the blurred image, which the network is spared. Faint pixels are left alone.

    The maps hold only the phase that the calibration lines resolve. Beside air, much is left.
    """
    rows, columns = (
        torch.exp(-2 * (math.pi * PHASE_BLUR * torch.fft.fftfreq(size, device=x.device)) ** 2)
        for size in x.shape[-2:]
    )
    blurred = torch.fft.ifft2(torch.fft.fft2(x) * torch.outer(rows, columns)) + PHASE_FLOOR
    return blurred * (power(blurred) + 1e-20).rsqrt()
