"""CUDA graphs of the sampler, for small problems, where launching its kernels outlasts them.

A shape is recorded when it comes for the third time, so a new matrix size costs nothing.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.problem import Problem
from recon_core.runtime.graphs import Function, Replay, record

MAX_PIXELS = 320 * 320  # of a batch. A graph keeps its memory.
SIGHTINGS = 3
# A graph points at cached FFT plans and band filters. Forgetting all graphs after so many shapes
# keeps each younger than anything that those caches drop.
MAX_SHAPES = 16
TOLERANCE = 0.01

log = logging.getLogger(__name__)


class Graphs:
    """Runs functions of tensors, from a recording once their shapes have recurred."""

    def __init__(self, record: Callable[[Function, Sequence[Tensor]], tuple[Tensor, Replay]]):
        self._record = record
        self._seen: Counter[Hashable] = Counter()
        self.recorded: dict[Hashable, Replay] = {}
        self._turn = threading.Lock()

    def run(
        self, name: Hashable, function: Function, inputs: list[Tensor], may_record: bool
    ) -> Tensor:
        """`name` stands for the function, with all that it depends on besides its inputs."""
        key = (name, *((tensor.shape, tensor.device) for tensor in inputs))
        with self._turn:
            if key not in self._seen and len(self._seen) == MAX_SHAPES:
                self._seen.clear()
                self.recorded.clear()
            self._seen[key] += 1
            if may_record and self._seen[key] == SIGHTINGS:
                self._try_to_record(key, function, inputs)
            return self.recorded[key](inputs) if key in self.recorded else function(*inputs)

    def _try_to_record(self, key: Hashable, function: Function, inputs: list[Tensor]) -> None:
        """A recording is kept only if it gives the result of the plain call."""
        try:
            expected, replay = self._record(function, inputs)
            if not (replay(inputs) - expected).norm() <= TOLERANCE * expected.norm():
                raise RuntimeError("its result differs")
            self.recorded[key] = replay
        except RuntimeError as error:
            log.warning("the sampler runs without a CUDA graph: %s", str(error).partition("\n")[0])


BY_DEVICE = {"cuda": Graphs(record)}


def sample_or_replay(
    prior: GuidedPrior, problem: Problem, cg_steps: int, delta: Tensor | None, frames: int
) -> Tensor:
    """As `sample`."""
    graphs = BY_DEVICE.get(problem.data.device.type)
    if graphs is None or torch.is_grad_enabled() or type(problem.encoding) is not CartesianEncoding:
        return sample(prior, problem, cg_steps, delta, frames)

    def function(
        maps: Tensor,
        mask: Tensor,
        data: Tensor,
        eigenvalues: Tensor,
        noise: Tensor,
        delta: Tensor | None = None,
    ) -> Tensor:
        posed = Problem(CartesianEncoding(maps, mask), data, eigenvalues, noise, scale=noise)
        return sample(prior, posed, cg_steps, delta, frames)

    encoding = problem.cartesian
    inputs = [encoding.maps, encoding.mask, problem.data, problem.eigenvalues, problem.noise]
    inputs += [] if delta is None else [delta]
    is_small = len(problem) * problem.pixels <= MAX_PIXELS
    return graphs.run((prior, cg_steps, frames), function, inputs, is_small)
