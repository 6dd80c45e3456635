"""MoDL (Aggarwal et al., 2019): one small CNN and a data step, unrolled and trained end to end."""

import math

import torch
from torch import Tensor, nn

from recon_core.methods.base import Reconstructor
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.prior.denoiser import to_channels, to_complex
from recon_core.prior.unet import Conv
from recon_core.runtime.device import network_dtype
from recon_core.types import Adaptation

UNROLLS, CG_STEPS = 10, 10
START_LAMBDA = 0.05


class MoDL(nn.Module):
    """The published network, with four channels in and out instead of two: one pair per map set."""

    def __init__(self, width: int = 64, layers: int = 5):
        super().__init__()
        self.architecture = {"width": width, "layers": layers}
        self.network = nn.Sequential()
        for inputs in (4, *[width] * (layers - 2)):
            self.network.extend([Conv(inputs, width, 3), nn.BatchNorm2d(width), nn.ReLU()])
        last = nn.BatchNorm2d(4)
        nn.init.zeros_(last.weight)  # so that the denoiser starts as the identity
        self.network.extend([Conv(width, 4, 3), last])
        self.tuning = nn.Parameter(torch.zeros(()))

    @property
    def gamma(self) -> Tensor:
        """1 / λ."""
        return (4 * self.tuning - math.log(START_LAMBDA)).exp()

    def forward(self, problem: Problem, unrolls: int = UNROLLS) -> Tensor:
        x = problem.zero_filled
        for _ in range(unrolls):
            channels = to_channels(x).to(network_dtype(x.device), memory_format=torch.channels_last)
            x = fit_data(
                problem, x + to_complex(self.network(channels).float()), self.gamma, CG_STEPS
            )
        return x


class MoDLReconstructor(Reconstructor):
    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        assert self.model
        problem = problem.cropped()
        return coil_images(problem, self.model.module(problem), self.options.denoising)
