"""Model files: safetensors, with the kind, architecture and training settings as metadata."""

import hashlib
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

from recon_core.prior.unet import place
from recon_core.types import SetupError

FORMAT = "1"
PACKAGED = Path(__file__).parent.parent / "weights"
# Each class is built from its own `architecture` attribute, as keywords.
KINDS = {
    "score": "recon_core.prior.denoiser:ScorePrior",
    "sampler": "recon_core.methods.biasrecon.network:GuidedPrior",
    "modl": "recon_core.methods.modl:MoDL",
    "adm": "recon_core.prior.adm:AdmPrior",
}


@dataclass(frozen=True)
class Model:
    """A loaded model file."""

    module: Any
    kind: str
    name: str
    sha256: str
    training: dict[str, Any]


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
    partial = path.with_name(path.name + ".partial")
    safetensors.torch.save_file(tensors, partial, {"biasrecon": json.dumps(description)})
    partial.replace(path)


def load_model(path: Path, device: torch.device) -> Model:
    """Read a model file, strictly and as tensors only. The result is shared: do not change it."""
    try:
        return _load(path.resolve(), path.stat().st_mtime_ns, device)
    except (OSError, safetensors.SafetensorError) as error:
        raise SetupError(f"cannot read the model {path}: {error}") from error


@lru_cache(maxsize=4)
def _load(path: Path, _modified: int, device: torch.device) -> Model:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    try:
        description = json.loads(metadata["biasrecon"])
        if description["format"] != FORMAT:
            raise ValueError(f"its format is {description['format']}, not {FORMAT}")
        training = description["training"]
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            module = resolve_name(KINDS[description["kind"]])(**description["architecture"])
            module.load_state_dict(safetensors.torch.load_file(path))
            place(module.eval().requires_grad_(False), device)
    except SetupError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise SetupError(f"{path} is not a BiasRecon model: {cause}") from error
    return Model(module, description["kind"], path.stem, file_sha256(path), training)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
