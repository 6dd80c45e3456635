"""CUDA graphs: a GPU runs a small problem's kernels faster than Python can launch them."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]
Replay = Callable[[Sequence[Tensor]], Tensor]


def record(function: Function, inputs: Sequence[Tensor], pool: Any = None) -> tuple[Tensor, Replay]:
    """Call the function once. Returns its result, and what repeats it on inputs of the same shape.

    Graphs with one `pool` share their working memory, so they must not run at the same time.
    """
    slots, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.device(slots[0].device):
        main, side = torch.cuda.current_stream(), _side_stream(slots[0].device)
        side.wait_stream(main)
        with torch.cuda.stream(side):  # It restores the stream even if the capture fails.
            result = function(*slots)  # The libraries make their plans for this stream.
            with torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local"):
                output = function(*slots)
        main.wait_stream(side)

    def replay(inputs: Sequence[Tensor]) -> Tensor:
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return output.clone()

    return result, replay


class Replayer:
    """Runs functions of tensors, on CUDA from a graph. Each call takes effect exactly once."""

    def __init__(self) -> None:
        self._replays: dict[Hashable, Replay] = {}
        self._pool: Any = None

    def run(self, name: Hashable, function: Function, inputs: Sequence[Tensor]) -> Tensor:
        """`name` stands for the function, with all that it depends on besides its inputs."""
        if not inputs[0].is_cuda:
            return function(*inputs)
        key = (name, *(tensor.shape for tensor in inputs))
        if key in self._replays:
            return self._replays[key](inputs)
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        result, self._replays[key] = record(function, inputs, self._pool)
        return result


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
