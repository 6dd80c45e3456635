"""Joining the other processes of a run that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from recon_core.runtime.device import choose_device


@contextmanager
def joined(device_name: str | None) -> Iterator[torch.device]:
    """This process's device. Under torchrun that is the GPU of its local rank, or the CPU."""
    device = choose_device(device_name)
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def is_first() -> bool:
    """Whether this is the process that saves and reports."""
    return not distributed.is_initialized() or distributed.get_rank() == 0


def wait_for_all() -> None:
    if distributed.is_initialized():
        distributed.barrier()
