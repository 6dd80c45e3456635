"""The training loop: seeded, resumable, and the same on one device or several."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from recon_core.prior.files import save_model
from recon_core.training.muon import Muon
from recon_core.types import InputError

WARM_UP_STEPS = 100
DECAY_SHARE = 0.6
SAVE_EVERY, MOST_SAVES = 250, 200


class Task(Protocol):
    """What is trained, and on what."""

    model: nn.Module
    description: dict[str, Any]

    def loss(self, sample: int) -> Tensor:
        """The loss on training sample number `sample`, which depends on nothing but the seed."""

    def validate(self, model: nn.Module) -> float:
        """The mean PSNR in dB on held-out subjects."""


@dataclass(frozen=True)
class Plan:
    """`samples` gradients are averaged for each of `steps` updates, on each device."""

    steps: int
    rate: float
    samples: int = 1


@dataclass(frozen=True)
class Report:
    step: int
    loss: float
    validation_psnr: float | None


def train(task: Task, plan: Plan, output: Path, report: Callable[[Report], None]) -> None:
    """Train, writing the averaged weights to `output` and a checkpoint beside it as it goes.

    A run that finds the checkpoint goes on from there, exactly as if it had never stopped.
    """
    parallel = distributed.is_initialized()
    rank, devices = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
    average = AveragedModel(task.model, multi_avg_fn=get_ema_multi_avg_fn(0.99), use_buffers=True)
    optimisers = _optimisers(task.model)
    parts: list[Any] = [task.model, average, *optimisers]
    checkpoint = checkpoint_of(output)
    save_every = max(SAVE_EVERY, plan.steps // MOST_SAVES)
    for step in range(_resume(checkpoint, task, parts) + 1, plan.steps + 1):
        first = ((step - 1) * devices + rank) * plan.samples
        loss = 0.0
        for sample in range(first, first + plan.samples):
            share = task.loss(sample) / plan.samples
            share.backward()
            loss += share.item()
        _update(task.model, optimisers, _rate(plan, step))
        average.update_parameters(task.model)
        psnr = None
        if rank == 0 and (step % save_every == 0 or step == plan.steps):
            with torch.no_grad():
                psnr = task.validate(average.module.eval())
            record = {**task.description, **asdict(plan), "devices": devices, "step": step}
            save_model(average.module, output, {**record, "validation_psnr": round(psnr, 3)})
            state = {"step": step, "task": task.description}
            partial = checkpoint.with_suffix(".partial")
            torch.save({**state, "parts": [part.state_dict() for part in parts]}, partial)
            partial.replace(checkpoint)
        report(Report(step, loss, psnr))


def checkpoint_of(output: Path) -> Path:
    return output.with_suffix(".checkpoint")


def _optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the U-Net's kernels, which it trains in far fewer steps, and Adam for the rest."""
    named = dict(model.named_parameters())
    kernels = [value for name, value in named.items() if name.endswith(".kernel")]
    others = [value for name, value in named.items() if not name.endswith(".kernel")]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(others, betas=(0.9, 0.99))]
    if kernels:
        optimisers.append(Muon(kernels))
    return optimisers


def _rate(plan: Plan, step: int) -> float:
    """Warm up, hold, then fall linearly to zero."""
    remaining = (plan.steps + 1 - step) / (DECAY_SHARE * plan.steps)
    return plan.rate * min(step / WARM_UP_STEPS, 1.0, remaining)


def _update(model: nn.Module, optimisers: list[torch.optim.Optimizer], rate: float) -> None:
    if distributed.is_initialized():
        for parameter in model.parameters():
            if parameter.grad is not None:
                distributed.all_reduce(parameter.grad)
                parameter.grad /= distributed.get_world_size()
    if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            optimiser.step()
    model.zero_grad()


def _resume(checkpoint: Path, task: Task, parts: list[Any]) -> int:
    """Load the checkpoint, if there is one, and return the number of steps it has done."""
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, "cpu", weights_only=True)
    if state["task"] != task.description:
        raise InputError(f"{checkpoint} is from a run with other data or settings; remove it")
    for part, saved in zip(parts, state["parts"], strict=True):
        part.load_state_dict(saved)
    return int(state["step"])
