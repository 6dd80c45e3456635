"""Runs batches: on the CPU's cores, on a GPU within its memory, or on a caller's executor.

The number of threads that share one sum changes how it rounds. So the scan alone decides how many
work on a batch, and the machine's cores decide only how many batches run at once.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import torch

T = TypeVar("T")
CPU_BATCH_PIXELS = 256 * 256  # more would leave the cache
GPU_BYTES_PER_PIXEL = 3000
MAX_GPU_BATCH = 64
MIN_SHARED_PIXELS = 128 * 128  # A second thread does not pay for less.
# On a caller's executor, whose size and memory are unknown.
MAX_JOBS_IN_FLIGHT, MAX_BYTES_IN_FLIGHT = 64, 256 << 20


class SizedCall(NamedTuple, Generic[T]):
    """A pure function, and the size of its arguments and its result."""

    run: Callable[[], T]
    nbytes: int


def batch_size(device: torch.device, coils: int, pixels: int) -> int:
    if device.type != "cuda":
        return max(1, CPU_BATCH_PIXELS // pixels)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return min(max(1, free // 2 // (pixels * (GPU_BYTES_PER_PIXEL + 32 * coils))), MAX_GPU_BATCH)


def threads_per_job(jobs: int, pixels: int) -> int:
    """One job per core beats several threads on one job, unless there is no other job."""
    return 2 if jobs == 1 and pixels >= MIN_SHARED_PIXELS else 1


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_in_order(
    jobs: Iterable[SizedCall[T]], device: torch.device, executor: Executor | None
) -> Iterator[T]:
    """Yield each job's result. Only a few are in flight, which bounds the memory."""
    threads = torch.get_num_threads()
    max_jobs: int = MAX_JOBS_IN_FLIGHT
    max_bytes: float = MAX_BYTES_IN_FLIGHT
    if executor is None:
        workers = threads if device.type == "cpu" else 1
        executor, max_jobs, max_bytes = _pool(workers, os.getpid()), 2 * workers, math.inf
    pending: deque[tuple[Future[T], int]] = deque()
    try:
        for job in jobs:
            while pending and job.nbytes + sum(nbytes for _, nbytes in pending) > max_bytes:
                yield pending.popleft()[0].result()
            pending.append((executor.submit(job.run), job.nbytes))
            if len(pending) >= max_jobs:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        for future, _ in pending:
            future.cancel()
        torch.set_num_threads(threads)  # New threads start with the last count that any has set.


@cache
def _pool(workers: int, process: int) -> Executor:
    """Its threads stay, since cuDNN keeps its plans by thread. A forked process needs its own."""
    return ThreadPoolExecutor(workers, "recon")
