"""ConvDecoder (Darestani and Heckel, 2021): an untrained network, fitted to each slice."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from recon_core.methods.base import Reconstructor
from recon_core.physics.coil_images import CoilImages
from recon_core.physics.fourier import power
from recon_core.physics.problem import Problem
from recon_core.prior.denoiser import to_complex
from recon_core.simulation.fields import Rng
from recon_core.types import Adaptation

LAYERS, WIDTH, FIRST_SHAPE = 7, 256, (8, 4)
STEPS, RATE = 2500, 0.008


class ConvDecoder(Reconstructor):
    """It gives each coil's image, and uses no coil maps."""

    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        coils = torch.cat([self._solve(problem[n : n + 1]) for n in range(len(problem))])
        return CoilImages(coils, coils[:, 0])

    def _solve(self, problem: Problem) -> Tensor:
        encoding, (coils, *shape) = problem.encoding, problem.encoding.maps.shape[2:]
        rng = np.random.default_rng([self.options.seed, problem.indices[0]])
        network = _decoder(coils, shape, rng).to(self.device)
        code = _uniform(rng, 0, 1, (1, WIDTH, *FIRST_SHAPE))
        code = code.to(self.device, memory_format=torch.channels_last)

        # The data is scaled to the untrained output, which suits the learning rate.
        gain = (power(to_complex(network(code))).sum() / power(problem.data).sum()).sqrt()
        optimiser = torch.optim.Adam(network.parameters(), RATE)
        best, lowest = torch.zeros_like(encoding.maps[:, 0]), torch.full_like(gain, math.inf)
        for _ in range(STEPS):
            with torch.enable_grad():
                images = to_complex(network(code))
                loss = power(encoding.sample(images) - gain * problem.data).mean()
                optimiser.zero_grad()
                loss.backward()
            optimiser.step()
            best, lowest = torch.where(loss < lowest, images / gain, best), lowest.fmin(loss)

        return best + encoding.zero_fill(problem.data - encoding.sample(best))


def _decoder(coils: int, shape: Sequence[int], rng: Rng) -> nn.Module:
    """Its layers grow geometrically to the image's size."""
    network = nn.Sequential()
    sizes = np.geomspace(FIRST_SHAPE, shape, LAYERS).round().astype(int).tolist()
    for size in [*sizes[1:], sizes[-1]]:
        convolution = _convolution(WIDTH, 3, rng)
        network.extend([nn.Upsample(tuple(size)), convolution, nn.ReLU(), nn.BatchNorm2d(WIDTH)])
    return network.append(_convolution(2 * coils, 1, rng))


def _convolution(outputs: int, size: int, rng: Rng) -> nn.Module:
    """With torch's usual starting weights, but drawn from the slice's own generator."""
    layer = nn.utils.skip_init(nn.Conv2d, WIDTH, outputs, size, padding="same", bias=False)
    bound = (WIDTH * size**2) ** -0.5
    layer.weight.copy_(_uniform(rng, -bound, bound, layer.weight.shape))
    return layer


def _uniform(rng: Rng, low: float, high: float, shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(rng.uniform(low, high, shape)).float()
