"""Slices on their way through the methods, which share the work of preparing them."""

import torch

from recon_core.physics.preparation import prepare
from recon_core.physics.problem import Problem
from recon_core.physics.sampling import sampling_mask
from recon_core.types import Measurements


class Batch:
    """Slices that share one mask and are not empty. It is for one thread.

    Attributes:
        indices: Their places in the series. With the seed, they fix any random numbers.
    """

    def __init__(self, measurements: Measurements, indices: range, device: torch.device):
        self.measurements, self.indices, self.device = measurements, indices, device
        # Before Python 3.12, cached_property would make the threads of all batches take turns.
        self._problem: Problem | None = None
        self._compressed: Problem | None = None
        self._acceleration: float | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, slices: slice) -> "Batch":
        return Batch(self.measurements[slices], self.indices[slices], self.device)

    def forget(self) -> None:
        """Free the device's memory."""
        self._problem = self._compressed = None

    @property
    def problem(self) -> Problem:
        self._problem = self._problem or prepare(self.measurements, self.device)
        return self._problem

    @property
    def compressed(self) -> Problem:
        self._compressed = self._compressed or self.problem.compressed()
        return self._compressed

    @property
    def acceleration(self) -> float:
        if self._acceleration is None:
            self._acceleration = float(1 / sampling_mask(self.measurements.kspace[0]).mean())
        return self._acceleration
