"""Where the core runs, and in which precision its networks do."""

import logging
from functools import cache

import torch

from recon_core.types import SetupError

log = logging.getLogger(__name__)


def choose_device(name: str | None = None) -> torch.device:
    """The named device or, without a name, a GPU that works, or else the CPU."""
    if name is None:
        return _default_device()
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name.replace("cuda", "cuda:0") not in available and name not in available:
        raise SetupError(f"there is no device '{name}'; this machine has {', '.join(available)}")
    return _proven(torch.device(name))


@cache
def network_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@cache
def _default_device() -> torch.device:
    if torch.cuda.device_count():
        try:
            return _proven(torch.device("cuda"))
        except SetupError as error:
            log.warning("%s. The CPU takes its place", error)
    return torch.device("cpu")


@cache
def _proven(device: torch.device) -> torch.device:
    """A GPU can be listed and yet be of no use: too old for this torch, or without its driver."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SetupError(f"torch {torch.__version__} cannot use '{device}': {cause}") from error
    return device
