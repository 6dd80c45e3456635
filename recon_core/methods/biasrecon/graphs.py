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

Function = Callable[..., Tensor]
# Takes a function and its inputs. Returns what repeats it on whatever those tensors then hold.
Recorder = Callable[[Function, Sequence[Tensor]], Callable[[], Tensor]]

MOST_PIXELS = 320 * 320  # of a batch. A graph keeps its memory.
SIGHTINGS = 3
# A graph points at cached FFT plans and band filters. Forgetting all graphs after so many shapes
# keeps each younger than anything that those caches drop.
MOST_SHAPES = 16
TOLERANCE = 0.01

log = logging.getLogger(__name__)


class Graphs:
    """Runs functions of tensors, from a recording once their shapes have recurred."""

    def __init__(self, record: Recorder):
        self._record = record
        self._seen: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._turn = threading.Lock()

    def run(
        self, name: Hashable, function: Function, inputs: list[Tensor], may_record: bool
    ) -> Tensor:
        """`name` stands for the function, with all that it depends on besides its inputs."""
        key = (name, *((tensor.shape, tensor.device) for tensor in inputs))
        with self._turn:
            if key not in self._seen and len(self._seen) == MOST_SHAPES:
                self._seen.clear()
                self._recorded.clear()
            if key in self._recorded:
                slots, replay = self._recorded[key]
                for slot, tensor in zip(slots, inputs, strict=True):
                    slot.copy_(tensor)
                return replay().clone()
            self._seen[key] += 1
            result = function(*inputs)
            if may_record and self._seen[key] == SIGHTINGS:
                self._try_to_record(key, function, inputs, result)
            return result

    def _try_to_record(
        self, key: Hashable, function: Function, inputs: list[Tensor], expected: Tensor
    ) -> None:
        """A recording is kept only if it gives the result that the function has just given."""
        try:
            slots = [tensor.clone() for tensor in inputs]
            replay = self._record(function, slots)
            if not (replay() - expected).norm() <= TOLERANCE * expected.norm():
                raise RuntimeError("its result differs")
            self._recorded[key] = slots, replay
        except RuntimeError as error:
            log.warning("the sampler runs without a CUDA graph: %s", str(error).partition("\n")[0])


def record_on_cuda(function: Function, slots: Sequence[Tensor]) -> Callable[[], Tensor]:
    with torch.cuda.device(slots[0].device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*slots)  # The libraries make their workspaces for this stream.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = function(*slots)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


BY_DEVICE = {"cuda": Graphs(record_on_cuda)}


def sample_or_replay(
    prior: GuidedPrior,
    problem: Problem,
    delta: Tensor | None,
    assumed_noise: Tensor,
    gamma_factor: Tensor | float,
    cg_steps: int | None = None,
) -> Tensor:
    """As `sample`."""
    graphs = BY_DEVICE.get(problem.data.device.type)
    if graphs is None or torch.is_grad_enabled():
        return sample(prior, problem, delta, assumed_noise, gamma_factor, cg_steps)

    def function(
        maps: Tensor, mask: Tensor, data: Tensor, eigenvalues: Tensor, noise: Tensor, *fit: Tensor
    ) -> Tensor:
        posed = Problem(CartesianEncoding(maps, mask), data, eigenvalues, noise, scale=noise)
        assumed, factor, *gains = fit
        return sample(prior, posed, gains[0] if gains else None, assumed, factor, cg_steps)

    inputs = [problem.encoding.maps, problem.cartesian.mask, problem.data, problem.eigenvalues]
    inputs += [problem.noise, assumed_noise, gamma_factor * problem.noise.new_ones(())]
    inputs += [] if delta is None else [delta]
    is_small = len(problem.data) * problem.pixels <= MOST_PIXELS
    return graphs.run((prior, cg_steps), function, inputs, is_small)
