"""Which model file each method uses, and what a file says of itself. This needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from recon_core.files import file_sha256
from recon_core.types import Method, Options, SetupError

FORMAT = "1"
PACKAGED = Path(__file__).parent.parent / "weights"
# The kinds of model file that a method can use. The first names its packaged weights.
METHOD_KINDS: dict[Method, tuple[str, ...]] = {
    "biasrecon": ("sampler",),
    "biasrecon-paper": ("score", "adm"),
    "dds": ("score", "adm"),
    "modl": ("modl",),
}


@dataclass(frozen=True)
class ModelFile:
    path: Path
    sha256: str
    kind: str
    architecture: dict[str, Any]
    training: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_packaged(self) -> bool:
        return self.path.resolve().parent == PACKAGED.resolve()


def model_path(options: Options) -> Path | None:
    """None for a method without weights."""
    if kinds := METHOD_KINDS.get(options.method):
        return options.model or PACKAGED / f"{kinds[0]}.safetensors"
    return None


def methods_for(kind: str) -> list[Method]:
    """The methods that can use a model file of that kind."""
    return [method for method, kinds in METHOD_KINDS.items() if kind in kinds]


def describe_model(path: Path) -> ModelFile:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["biasrecon"])
        if description["format"] != FORMAT:
            raise ValueError(f"its format is {description['format']}, not {FORMAT}")
        facts = [description[key] for key in ("kind", "architecture", "training")]
        return ModelFile(path, file_sha256(path), *facts)
    except (OSError, safetensors.SafetensorError) as error:
        raise SetupError(f"cannot read the model {path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise not_a_model(path, error) from error


def not_a_model(path: Path, error: Exception) -> SetupError:
    cause = " ".join(repr(error).split())[:200]
    return SetupError(f"{path} is not a BiasRecon model: {cause}")
