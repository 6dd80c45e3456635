"""The stages of training: what each starts from, its task and its usual plan."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.modl import MoDL
from recon_core.prior.adm import AdmPrior
from recon_core.prior.denoiser import WIDTHS, ScorePrior
from recon_core.prior.files import Model, load_model
from recon_core.prior.unet import place
from recon_core.training.loop import Plan, Task
from recon_core.training.modl_training import MoDLTraining
from recon_core.training.noise_prediction import NoisePrediction
from recon_core.training.sampler_tuning import SamplerTuning
from recon_core.training.score_matching import ScoreMatching
from recon_core.types import InputError, Slice

LARGE_WIDTHS = (128, 256, 384, 512)
# The kinds of model file that each stage can go on from.
STARTS = {"score": ("score", "adm"), "sampler": ("sampler", "score"), "modl": ("modl",)}
PLANS: dict[type, Plan] = {
    ScoreMatching: Plan(5000, 2e-3),
    SamplerTuning: Plan(6400, 1e-3, 2),
    MoDLTraining: Plan(1600, 2e-3),
    NoisePrediction: Plan(1_000_000, 1e-4, 4),
}
FINE_TUNING_RATE = 0.25  # of the usual one


def set_up(
    stage: str,
    slices: Sequence[Slice],
    start: Path | None,
    size: str,
    seed: int,
    device: torch.device,
    sampler_steps: int | None = None,
) -> tuple[Task, Plan]:
    """The task of a stage and its usual plan. Without `start`, the network is new, of that size."""
    torch.manual_seed(seed)
    origin = load_model(start, torch.device("cpu")) if start else None
    if origin and origin.kind not in STARTS[stage]:
        raise InputError(
            f"{start} is a model of kind '{origin.kind}', and the stage '{stage}' starts from "
            f"'{' or '.join(STARTS[stage])}'"
        )
    model = _network(stage, origin, size)
    if sampler_steps and isinstance(model, GuidedPrior):
        model = model.with_steps(sampler_steps)
    place(model, device)
    task: Task
    if isinstance(model, MoDL):
        task = MoDLTraining(model, slices, seed, is_new=origin is None)
    elif isinstance(model, AdmPrior):
        task = NoisePrediction(model, slices, seed)
    elif isinstance(model, GuidedPrior):
        task = SamplerTuning(model, slices, seed)
    else:
        task = ScoreMatching(model, slices, seed)
    # A checkpoint is only resumed by a run with the same description.
    task.description |= {
        "anatomies": sorted({item.anatomy for item in slices}),
        "data_sha256": _fingerprint(slices),
        "start_sha256": origin.sha256 if origin else None,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
    }
    plan = PLANS[type(task)]
    if origin and origin.kind == stage:
        plan = replace(plan, rate=plan.rate * FINE_TUNING_RATE)
    return task, plan


def _network(stage: str, origin: Model | None, size: str) -> nn.Module:
    if origin is not None:
        if stage == "sampler" and origin.kind == "score":
            return GuidedPrior.from_score(origin.module)
        return deepcopy(origin.module).train().requires_grad_()
    if stage == "modl":
        return MoDL()
    if stage == "sampler":
        raise InputError("the stage 'sampler' starts from a score prior: train that first")
    return (
        AdmPrior() if size == "paper" else ScorePrior(LARGE_WIDTHS if size == "large" else WIDTHS)
    )


def _fingerprint(slices: Sequence[Slice]) -> str:
    digest = hashlib.sha256()
    for item in slices:
        digest.update(item.image.tobytes())
    return digest.hexdigest()
