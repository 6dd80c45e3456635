"""Where the core runs, and in which precision its networks do."""

import torch

from recon_core.types import SetupError


def choose_device(name: str | None = None) -> torch.device:
    """The named device or, without a name, CUDA where there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name.replace("cuda", "cuda:0") not in available and name not in available:
        raise SetupError(f"there is no device '{name}'; this machine has {', '.join(available)}")
    return torch.device(name)


def network_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
