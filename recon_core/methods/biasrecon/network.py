"""The score prior after tuning through the sampler, with the schedule that was learned with it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.physics.covariance import SHARED_PARTS, PriorCovariance
from recon_core.physics.espirit import spread
from recon_core.physics.fourier import power
from recon_core.physics.problem import Problem
from recon_core.prior.denoiser import (
    WIDTHS,
    ScorePrior,
    level_condition,
    preconditioning,
    run_network,
    to_channels,
    to_complex,
)
from recon_core.prior.unet import Conv, UNet, rise

STEPS, CG_STEPS = 6, 5
DEEP_LIMIT = 0.5  # held-out scans lose nothing by it
CONDITIONS = 8  # σ, and those of `scan_conditions`
PHASE_BLUR, PHASE_FLOOR = 2.0, 0.02  # in pixels, and as a share of bright tissue


class Schedule(NamedTuple):
    """Each is [steps + 1, batch, 1, 1, 1]. Step 0 is the data step that makes the first image."""

    sigma: Tensor
    gamma: Tensor
    noise_reuse: Tensor
    momentum: Tensor


class Estimate(NamedTuple):
    """The denoised image, how uncertain it is, and the network's memory."""

    image: Tensor
    covariance: PriorCovariance
    memory: list[Tensor]


class GuidedPrior(nn.Module):
    """A denoiser for both map sets that also sees what the last data step changed.

    The defaults are those of a model file that leaves the choice out. `new` has the usual ones.

    Args:
        depths: The number of the network's levels that run in each step, by default all.
        conditions: How many of σ and the `scan_conditions` it is told.
        network_per_depth: Steps of each depth have weights of their own, which costs no time.
        joins_frames: Whether it solves the frames of a slice together.
    """

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        steps: int = STEPS,
        cg_steps: int = CG_STEPS,
        depths: Sequence[int] | None = None,
        deep_limit: float | None = DEEP_LIMIT,
        conditions: int = 3,
        network_per_depth: bool = False,
        joins_frames: bool = False,
    ):
        super().__init__()
        levels = len(widths)
        self.steps, self.depths = steps, list(depths or [levels] * steps)
        allowed = set(range(1, levels + 1))
        if len(self.depths) != steps or self.depths[0] != levels or set(self.depths) - allowed:
            raise ValueError(f"the depths {self.depths} do not fit its steps and levels")
        self.skips, self.conditions, self.joins_frames = sum(self.depths), conditions, joins_frames
        self.architecture: dict[str, Any] = {
            "widths": list(widths),
            "steps": steps,
            "cg_steps": cg_steps,
            "depths": self.depths,
            "deep_limit": deep_limit,
            "conditions": conditions,
            "network_per_depth": network_per_depth,
            "joins_frames": joins_frames,
        }

        def network(depth: int) -> UNet:
            # In: two images, two corrections, two eigenvalues. Out: two images, two spreads.
            return UNet(10, 6, conditions, widths, True, deep_limit, depth, joins_frames)

        self.network = network(levels)
        self.shallow = nn.ModuleDict(
            {str(depth): network(depth) for depth in range(1, levels) if network_per_depth}
        )
        self.tuning = nn.Parameter(torch.zeros(6 * (steps + 1)))
        if joins_frames:
            self.sharing = nn.ModuleList(
                Conv(widths[0], 4 * SHARED_PARTS, 1, gain=0) for _ in range(levels)
            )
            self.start_sharing = nn.Parameter(torch.zeros(2))

    @classmethod
    def new(cls, widths: Sequence[int] = WIDTHS, steps: int = STEPS) -> "GuidedPrior":
        depths = _depths(steps, len(widths))
        return cls(widths, steps, CG_STEPS, depths, DEEP_LIMIT, CONDITIONS, True, True)

    @classmethod
    def from_score(cls, score: ScorePrior) -> "GuidedPrior":
        """That score prior on the first set, its deepest level limited. All that is added is 0."""
        guided = cls.new(score.architecture["widths"])
        for network in (guided.network, *guided.shallow.values()):
            ours = network.state_dict()
            for name, value in score.network.state_dict().items():
                if name in ours:
                    target = ours[name].zero_()
                    if name == "down.0.kernel":
                        target, value = (v.view(len(v), 16, -1) for v in (target, value))
                    target[tuple(map(slice, value.shape))] = value
        return guided

    def with_steps(self, steps: int) -> "GuidedPrior":
        """This network with its schedule spread over another number of steps, to be tuned again."""
        depths = _depths(steps, self.depths[0])
        architecture: dict[str, Any] = self.architecture | {"steps": steps, "depths": depths}
        other = GuidedPrior(**architecture)
        tuning = self.tuning.detach().view(1, 6, -1)
        denoising = functional.interpolate(
            tuning[..., 1:], steps, mode="linear", align_corners=True
        )
        tuning = torch.cat([tuning[..., :1], denoising], -1).flatten()
        other.load_state_dict(self.state_dict() | {"tuning": tuning})
        return other

    def schedule(self, noise: Tensor) -> Schedule:
        """σ for this noise level, and γ = (σ / σ_noise)² as far as the maps are exact."""
        level, lift, trust, floor, reuse, momentum = 4 * self.tuning.view(6, -1, 1, 1, 1, 1)
        noise = noise.reshape(-1, 1, 1, 1)
        fraction = torch.linspace(0, 1, self.steps + 1, device=noise.device).view_as(level)
        sigma = torch.hypot(0.2 * 0.1**fraction * level.exp(), 0.7 * noise * lift.exp())
        gamma = sigma**2 / ((noise * trust.exp()) ** 2 + (0.004 * floor.exp()) ** 2)
        return Schedule(sigma, gamma, 0.5 + reuse, momentum)

    def start_covariance(self, problem: Problem, frames: int) -> PriorCovariance:
        """Of the image itself. The frames are taken to be alike, but for their phase."""
        own = spread(problem.eigenvalues)
        if frames == 1:
            return PriorCovariance(own)
        # Only the samples that all frames have give phases that can be compared.
        common = problem.encoding.common_samples(frames)
        phase = _local_phase(problem.encoding.adjoint(problem.data * common)[:, :1])
        gains = (4 * self.start_sharing - 0.5).exp()
        return PriorCovariance(gains[0] * own, [gains[1] * own * phase], frames)

    def forward(
        self,
        step: int,
        x: Tensor,
        sigma: Tensor,
        correction: Tensor,
        eigenvalues: Tensor,
        scan: Tensor,
        memory: Sequence[Tensor],
        delta: Tensor | None,
        frames: int = 1,
    ) -> Estimate:
        """P2 on x [batch, 2, height, width], in a step counted from 0.

        `scan` holds the `scan_conditions`, and δ [..., skips, 2] the gains of all steps in turn.
        """
        depth = self.depths[step]
        network = getattr(self.shallow, str(depth), self.network)
        if delta is not None:
            delta = delta.narrow(-2, sum(self.depths[:step]), depth)
        gain_in, gain_skip, gain_out = preconditioning(sigma)
        phase = _local_phase(x.detach()[:, :1])
        channels, correction = to_channels(x * phase.conj()), correction * phase.conj()
        signal = (2 * eigenvalues - 1).expand(len(x), -1, -1, -1)
        inputs = torch.cat([gain_in * channels, to_channels(correction) / sigma, signal], 1)
        conditions = torch.cat([level_condition(sigma.reshape(-1, 1)), scan], 1)
        output, memory = run_network(
            network, inputs, conditions[:, : self.conditions], delta, memory, depth, frames
        )
        image = to_complex(torch.addcmul(gain_skip * channels, gain_out, output[:, :4]))
        own, shared = output[:, 4:], []
        if frames > 1:
            parts = rise(self.sharing[depth - 1](memory[0]))[..., : x.shape[2], : x.shape[3]]
            parts = parts.to(torch.float32, memory_format=torch.contiguous_format)
            shared = [spread(eigenvalues, own + part - 0.5) * phase for part in parts.split(1, 1)]
            own = own - 0.5
        covariance = PriorCovariance(spread(eigenvalues, own), shared, frames)
        return Estimate(image * phase, covariance, memory)


def scan_conditions(problem: Problem, frames: int) -> Tensor:
    """What the network is told of the scan, [batch, CONDITIONS − 1].

    The noise level; the share of samples overall, near the centre and farther out; how alike the
    coils see pixels that fold onto each other; the frames' number, and what they sample together.
    """
    noise, maps, mask = problem.noise, problem.encoding.maps, problem.encoding.coverage
    mask = mask.expand(len(noise), -1, -1, -1)
    share = mask.mean((1, 2, 3))
    rows, columns = (torch.fft.fftfreq(size, device=mask.device) for size in mask.shape[2:])
    bells = (torch.exp(-(rows[:, None] ** 2 + columns**2) / width**2) for width in (0.05, 0.17))
    densities = [(3 * (mask * bell).sum((1, 2, 3)) / bell.sum() + 0.03).log() for bell in bells]

    first, signal = maps[:, 0, :, ::4, ::4], problem.eigenvalues[:, 0, ::4, ::4] ** 8
    shift = first.shape[-1] // 6
    overlap = power((first * first.roll(shift, -1).conj()).sum(1))
    weight = signal * signal.roll(shift, -1) + 1e-6
    overlap = (overlap * weight).sum((1, 2)) / weight.sum((1, 2))

    together = mask.unflatten(0, (-1, frames)).amax(1).mean((1, 2, 3)).repeat_interleave(frames)
    return torch.stack(
        [
            level_condition(3 * noise),
            -(4 * share).log(),
            *densities,
            (4 * overlap - 2).expand_as(noise),
            torch.full_like(noise, math.log(frames) / 2),
            (together / share).log(),
        ],
        1,
    )


def _depths(steps: int, levels: int) -> list[int]:
    """Coarse features settle early. The later half of the steps reuse the deepest, the last all."""
    depths = [levels if 2 * step < steps else max(1, levels - 1) for step in range(steps)]
    return [*depths[:-1], 1] if steps > 2 else depths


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
