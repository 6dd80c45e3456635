"""Compressed sensing with sigpy: FISTA on ½ ‖y − A x‖² + λ R(x), with λ following the noise."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import sigpy
import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.physics.coil_images import CoilImages, coil_images
from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.fourier import PLANE
from recon_core.physics.problem import Problem
from recon_core.simulation.fields import complex_normal
from recon_core.types import Adaptation, ComplexArray

Prox = Callable[[float, ComplexArray], ComplexArray]
ITERATIONS, DUAL_ITERATIONS, POWER_ITERATIONS = 100, 2, 15
# Both methods score best near this λ, on simulated scans of held-out subjects.
MIN_WEIGHT, WEIGHT_PER_VARIANCE = 0.0004, 6.0
MAX_SHIFT = 32


class _Sparse(Reconstructor):
    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        problem = problem.cropped()
        x = torch.cat([self._solve(problem[n : n + 1]) for n in range(len(problem))])
        return coil_images(problem, x, self.options.denoising)

    def _solve(self, problem: Problem) -> Tensor:
        def gradient(x: ComplexArray) -> ComplexArray:
            normal = problem.encoding.normal(torch.from_numpy(x).to(self.device))
            return (normal - problem.zero_filled).numpy(force=True)

        x = problem.zero_filled.numpy(force=True).copy()
        weight = MIN_WEIGHT + WEIGHT_PER_VARIANCE * problem.noise.item() ** 2
        prox = self._prox(
            x.shape, weight, np.random.default_rng([self.options.seed, problem.indices[0]])
        )
        step = _step_size(problem)
        _finish(sigpy.alg.GradientMethod(gradient, x, step, prox, True, max_iter=ITERATIONS))
        return torch.from_numpy(x).to(self.device)

    @abstractmethod
    def _prox(self, shape: tuple[int, ...], weight: float, rng: np.random.Generator) -> Prox:
        """The proximal operator of λ R."""


class L1Wavelet(_Sparse):
    """Daubechies-4 wavelets, shifted at random in each iteration so that they leave no blocks."""

    def _prox(self, shape: tuple[int, ...], weight: float, rng: np.random.Generator) -> Prox:
        wavelet = sigpy.linop.Wavelet(shape, PLANE)
        shrink = sigpy.prox.UnitaryTransform(sigpy.prox.L1Reg(wavelet.oshape, weight), wavelet)

        def prox(step: float, x: ComplexArray) -> ComplexArray:
            shift = rng.integers(MAX_SHIFT, size=2)
            return np.roll(shrink(step, np.roll(x, shift, PLANE)), -shift, PLANE)

        return prox


class TotalVariation(_Sparse):
    """Isotropic TV. Its proximal step is solved in the dual, going on from the last solution."""

    def _prox(self, shape: tuple[int, ...], weight: float, rng: np.random.Generator) -> Prox:
        difference = sigpy.linop.FiniteDifference(shape, PLANE)
        dual = np.zeros(difference.oshape, np.complex64)

        def prox(step: float, x: ComplexArray) -> ComplexArray:
            def project(_: float, field: ComplexArray) -> ComplexArray:
                length = np.sqrt((field.real**2 + field.imag**2).sum(0))
                return field * (step * weight / np.maximum(length, step * weight))

            def gradient(field: ComplexArray) -> ComplexArray:
                return difference(difference.H(field) - x)

            _finish(
                sigpy.alg.GradientMethod(gradient, dual, 0.24, project, max_iter=DUAL_ITERATIONS)
            )
            return x - difference.H(dual)

        return prox


def _step_size(problem: Problem) -> float:
    """1 / ‖A^H A‖. The maps are orthonormal, so on a grid it is 1. Off it, by power iteration."""
    if isinstance(problem.encoding, CartesianEncoding):
        return 1.0
    x = complex_normal(np.random.default_rng(0), *problem.zero_filled.shape).to(problem.data.device)
    for _ in range(POWER_ITERATIONS):
        x = problem.encoding.normal(x / x.norm())
    return 1 / x.norm().item()


def _finish(algorithm: sigpy.alg.Alg) -> None:
    while not algorithm.done():
        algorithm.update()
