"""The covariance of the prior's error, by which a data step decides where a correction belongs."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The error that frames share: one part with all frames, and one with those nearby.
REACHES = (float("inf"), 1.5)
SHARED_PARTS = len(REACHES)


class PriorCovariance:
    """K = diag(own²) + Σ b G b^H at each pixel, where G correlates the frames of a series.

    So a sample of one frame corrects the others too, as far as the network finds them alike.

    Args:
        own: The spread of the error that each frame has alone, [batch, sets, readout, phase].
        shared: b for each of `REACHES`, with each frame's own phase.
        frames: Each run of so many entries of the batch is one series.
    """

    def __init__(self, own: Tensor, shared: Sequence[Tensor] = (), frames: int = 1):
        self.frames, self._variance = frames, own.square().to(torch.complex64)
        times = torch.arange(frames, device=own.device)
        self._parts = [
            (b, b.conj_physical(), torch.exp(-(((times[:, None] - times) / reach) ** 2) / 2))
            for b, reach in zip(shared, REACHES, strict=False)
        ]

    def __call__(self, x: Tensor) -> Tensor:
        result = self._variance * x
        for b, conjugate, correlation in self._parts:
            aligned = torch.view_as_real(conjugate * x)
            mixed = correlation @ aligned.reshape(len(x) // self.frames, self.frames, -1)
            result = torch.addcmul(result, b, torch.view_as_complex(mixed.view(aligned.shape)))
        return result
