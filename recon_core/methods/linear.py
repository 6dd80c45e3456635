"""The conventional reconstructions, which use no prior."""

import torch
from torch import Tensor

from recon_core.methods.base import Reconstructor
from recon_core.physics.espirit import signal_spread
from recon_core.physics.fourier import root_sum_of_squares, to_image
from recon_core.physics.preparation import normalised
from recon_core.runtime.batch import Batch
from recon_core.types import Adaptation

SENSE_STEPS = 20


class ZeroFilled(Reconstructor):
    """The root sum of squares of the inverse FFT, with the phase of the strongest coil."""

    def solve(self, batch: Batch, adaptation: Adaptation) -> Tensor:
        kspace, unit = normalised(batch.measurements.kspace, self.device)
        coils = to_image(kspace)
        strongest = root_sum_of_squares(coils.flatten(2), 2).argmax(1)
        phase = coils.take_along_dim(strongest.reshape(-1, 1, 1, 1), 1)[:, 0].angle()
        return torch.polar(root_sum_of_squares(coils) * unit[:, None, None], phase)


class RegularisedSense(Reconstructor):
    """Soft SENSE with ESPIRiT maps, and a Tikhonov weight that follows the noise."""

    def solve(self, batch: Batch, adaptation: Adaptation) -> Tensor:
        problem = batch.problem
        if batch.acceleration == 1:
            return problem.image(problem.zero_filled)
        # Damping trades noise for fold-over, which only high accelerations make worthwhile.
        acceleration = 1 / problem.sense.mask.float().mean()
        gamma = 1 / (0.001 + (2 * (acceleration - 1) ** 2).clamp(max=16) * problem.noise**2)
        spread = signal_spread(problem.eigenvalues)
        return problem.image(batch.compressed.fit_data(None, gamma, SENSE_STEPS, spread))
