"""Model files: safetensors, with the kind, architecture and training settings as metadata."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from recon_core.files import replacing
from recon_core.prior.catalog import FORMAT, ModelFile, describe_model, not_a_model
from recon_core.prior.unet import place
from recon_core.types import SetupError

# Each class is built from its own `architecture` attribute, as keywords.
KINDS = {
    "score": "recon_core.prior.denoiser:ScorePrior",
    "sampler": "recon_core.methods.biasrecon.network:GuidedPrior",
    "modl": "recon_core.methods.modl:MoDL",
    "adm": "recon_core.prior.adm:AdmPrior",
}


@dataclass(frozen=True)
class Model(ModelFile):
    """A model file, and the network that it holds."""

    module: Any


def save_model(module: nn.Module, path: Path, training: dict[str, Any]) -> None:
    """Write a model file. Matrices are stored as float16, finer than the bfloat16 they run in."""
    qualified = f"{type(module).__module__}:{type(module).__name__}"
    description = {
        "format": FORMAT,
        "kind": next(kind for kind, name in KINDS.items() if name == qualified),
        "architecture": module.architecture,
        "training": training,
    }
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in module.state_dict().items()
    }
    with replacing(path) as partial:
        safetensors.torch.save_file(tensors, partial, {"biasrecon": json.dumps(description)})


def load_model(path: Path, device: torch.device) -> Model:
    """Read a model file, strictly and as tensors only. The result is shared: do not change it."""
    try:
        return _load(path.resolve(), path.stat().st_mtime_ns, device)
    except (OSError, safetensors.SafetensorError) as error:
        raise SetupError(f"cannot read the model {path}: {error}") from error


@lru_cache(maxsize=4)
def _load(path: Path, _modified: int, device: torch.device) -> Model:
    file = describe_model(path)
    try:
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            module = resolve_name(KINDS[file.kind])(**file.architecture)
            module.load_state_dict(safetensors.torch.load_file(path))
            place(module.eval().requires_grad_(False), device)
    except SetupError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise not_a_model(path, error) from error
    return Model(**vars(file), module=module)
