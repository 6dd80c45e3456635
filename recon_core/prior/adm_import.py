"""Turns a checkpoint with the keys of OpenAI's guided-diffusion, as DDS uses it, into a prior."""

import re
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from recon_core.prior.adm import AdmPrior
from recon_core.types import InputError

Weights = dict[str, Tensor]
RESIDUAL_BLOCK = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
}
ATTENTION = {"norm": "group_norm", "proj_out": "to_out.0"}
ENDS = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}


def import_adm(path: Path, head_width: int = 64, scale: float = 1.0) -> AdmPrior:
    """The shapes give the architecture, except the width of an attention head."""
    weights = _read(path)
    try:
        architecture = _architecture(weights)
        with torch.device("meta"):
            prior = AdmPrior(**architecture, head_width=head_width, scale=scale)
        renamed = dict(_renamed(weights, architecture, head_width))
        prior.unet.load_state_dict(renamed, assign=True)
    except InputError:
        raise
    except (LookupError, ValueError, RuntimeError, ZeroDivisionError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise InputError(
            f"{path} is not a DDS-style network for complex images: {cause}"
        ) from error
    return prior


def _read(path: Path) -> Weights:
    """The file's tensors. torch's restricted unpickler builds nothing else and runs no code."""
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, "cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # The unpickler raises whatever a damaged file leads it to.
        raise InputError(f"{path} is damaged or holds more than tensors; it was not run") from error
    if not isinstance(content, dict) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{path} is not a flat state dict of tensors")
    # float16 is what a model file stores.
    if not all(value.half().isfinite().all() for value in content.values()):
        raise InputError(f"{path} holds weights that are NaN, infinite or beyond float16")
    return {str(key).removeprefix("module."): value.float() for key, value in content.items()}


def _architecture(weights: Weights) -> dict:
    count = len({key.split(".")[1] for key in weights if key.startswith("input_blocks.")})
    # Each level but the last ends in an upsampler, a residual block in second or third place.
    upsamplers = [k for k in weights if re.fullmatch(r"output_blocks.\d+.[12].in_layers.0.bias", k)]
    per_level = count // (len(upsamplers) + 1)
    outputs = len(weights["out.2.bias"])
    firsts = [f"input_blocks.{index}" for index in range(1, count, per_level)]
    if outputs not in (2, 4):
        raise ValueError(f"it has {outputs} output channels")
    return {
        "widths": [len(weights[f"{block}.0.out_layers.3.bias"]) for block in firsts],
        "blocks": per_level - 1,
        "attention": [n for n, block in enumerate(firsts) if f"{block}.1.qkv.bias" in weights],
        "outputs": outputs,
    }


def _renamed(weights: Weights, architecture: dict, head_width: int) -> Iterator[tuple[str, Tensor]]:
    names = dict(ENDS)
    for theirs, ours in _blocks(architecture):
        layers = {**ATTENTION, "qkv": "to_"} if "attentions" in ours else RESIDUAL_BLOCK
        names |= {f"{theirs}.{old}": f"{ours}.{new}" for old, new in layers.items()}
    for key, value in weights.items():
        layer, _, part = key.rpartition(".")
        value = value.squeeze(2) if value.ndim == 3 else value
        if layer.endswith(".qkv"):
            # Their rows are ordered by head first, and then by q, k and v.
            thirds = value.unflatten(0, (-1, 3, head_width)).unbind(1)
            for letter, third in zip("qkv", thirds, strict=True):
                yield f"{names[layer]}{letter}.{part}", third.flatten(0, 1).clone()
        else:
            yield f"{names[layer]}.{part}", value


def _blocks(architecture: dict) -> Iterator[tuple[str, str]]:
    """Their name and ours for each place that can hold a residual block or attention."""
    levels, per_level = len(architecture["widths"]), architecture["blocks"] + 1
    for index, ours in enumerate(("resnets.0", "attentions.0", "resnets.1")):
        yield f"middle_block.{index}", f"mid_block.{ours}"
    for index in range(levels * per_level):
        level, block = divmod(index, per_level)
        down, up = f"input_blocks.{index + 1}", f"output_blocks.{index}"
        is_last = block == per_level - 1
        attends = levels - 1 - level in architecture["attention"]
        yield (
            f"{down}.0",
            f"down_blocks.{level}." + ("downsamplers.0" if is_last else f"resnets.{block}"),
        )
        yield f"{down}.1", f"down_blocks.{level}.attentions.{block}"
        yield f"{up}.0", f"up_blocks.{level}.resnets.{block}"
        if attends:
            yield f"{up}.1", f"up_blocks.{level}.attentions.{block}"
        if is_last:
            yield f"{up}.{1 + attends}", f"up_blocks.{level}.upsamplers.0"
