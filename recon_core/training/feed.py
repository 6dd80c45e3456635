"""Feeds a training run. The CPU simulates blocks of examples, and each block serves many steps.

Simulating a scan outlasts learning from it, most of all on a GPU. So each use of a block takes
another part of its scans, with other masks and other noise.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

SPACING = 5  # blocks between two uses of one
# Each tensor has the block's examples along its first axis.
Block = dict[str, Tensor]


@dataclass(frozen=True)
class Draw:
    """One use of a block, on the device. Steps, blocks, uses and ranks count from 0."""

    step: int
    number: int
    block: Block
    use: int
    rank: int

    def noise(self, seed: int, like: Tensor) -> Tensor:
        """Complex noise with a σ of 1 in each part, drawn on the device for each example."""
        noise, generator = torch.empty_like(like), torch.Generator(like.device)
        for index, part in zip(own_examples(len(like), self.rank), noise, strict=True):
            entropy = np.random.SeedSequence([seed, self.step, index]).generate_state(1)
            torch.view_as_real(part).normal_(generator=generator.manual_seed(int(entropy[0])))
        return noise


def own_examples(examples: int, rank: int) -> range:
    """The numbers of a process's examples, so that several act as one with a larger block."""
    return range(rank * examples, (rank + 1) * examples)


def feed(
    simulate: Callable[[int], Block],
    uses: int,
    first_step: int,
    device: torch.device,
    rank: int,
    processes: int,
) -> Iterator[Draw]:
    """The draw of each step from `first_step` on. `simulate` gives the block of a number."""
    workers = max((os.cpu_count() or 1) // processes - 1, 1) if device.type == "cuda" else 0
    numbers = count(first_step // uses)
    upcoming = iter(
        DataLoader(
            _Blocks(simulate), None, sampler=numbers, num_workers=workers, pin_memory=workers > 0
        )
    )
    held: dict[int, Block] = {}
    for step in count(first_step):
        newest, use = divmod(step, uses)
        if newest not in held:
            held[newest] = to_device(next(upcoming), device)
            held.pop(newest - (uses - 1) * SPACING - 1, None)
        number = (newest - use * SPACING) % (newest + 1)
        if number not in held:  # The run was resumed.
            held[number] = to_device(simulate(number), device)
        yield Draw(step, number, held[number], use, rank)


def to_device(block: Block, device: torch.device) -> Block:
    return {name: tensor.to(device, non_blocking=True) for name, tensor in block.items()}


class _Blocks(Dataset[Block]):
    def __init__(self, simulate: Callable[[int], Block]):
        self.simulate = simulate

    def __getitem__(self, number: int) -> Block:
        return self.simulate(number)
