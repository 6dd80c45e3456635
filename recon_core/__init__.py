"""MRI reconstruction: arrays in, arrays out. torch is loaded on first use, not on import."""

from typing import TYPE_CHECKING, Any

from recon_core.types import (
    Adaptation,
    InputError,
    Measurements,
    Options,
    Provenance,
    Result,
    SetupError,
)

if TYPE_CHECKING:
    from recon_core.reconstruction import adapt, reconstruct, reconstruct_each, solve, warm_up

__all__ = [
    "Adaptation",
    "InputError",
    "Measurements",
    "Options",
    "Provenance",
    "Result",
    "SetupError",
    "adapt",
    "reconstruct",
    "reconstruct_each",
    "solve",
    "warm_up",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'recon_core' has no attribute '{name}'")
    from recon_core import reconstruction

    return getattr(reconstruction, name)
