"""Runs batches: on the CPU's cores, on a GPU within its memory, or on a caller's executor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
CPU_BATCH_PIXELS = 256 * 256  # more would leave the cache
GPU_BYTES_PER_PIXEL = 3000
MOST_GPU_BATCH = 64


def batch_size(device: torch.device, coils: int, pixels: int) -> int:
    if device.type != "cuda":
        return max(1, CPU_BATCH_PIXELS // pixels)
    free = torch.cuda.mem_get_info(device)[0]
    return min(max(1, free // 2 // (pixels * (GPU_BYTES_PER_PIXEL + 32 * coils))), MOST_GPU_BATCH)


def local_workers(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


@contextmanager
def local_executor(device: torch.device, jobs: int) -> Iterator[Executor]:
    """One batch per core, which beats several threads on one batch. Spare cores help each batch."""
    threads = torch.get_num_threads()
    workers = max(1, min(local_workers(device), jobs))
    try:
        with ThreadPoolExecutor(workers, "recon", _use_threads, (threads // workers,)) as executor:
            yield executor
    finally:
        torch.set_num_threads(threads)


def in_order(jobs: Iterable[Callable[[], Future[T]]], window: int) -> Iterator[T]:
    """Start each job and yield the results. Only `window` are in flight, which bounds memory."""
    pending: deque[Future[T]] = deque()
    try:
        for start in jobs:
            pending.append(start())
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A new thread takes the process's count on first use.
    torch.set_num_threads(count)
