"""The training loop: seeded, resumable, and the same on one device or several."""

import time
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, distributed, nn

from recon_core.files import replacing
from recon_core.prior.files import save_model
from recon_core.runtime.graphs import Replayer
from recon_core.training.feed import Block, Draw, feed
from recon_core.training.muon import Muon
from recon_core.types import InputError

WARM_UP_STEPS = 100
DECAY_SHARE = 0.7
SAVE_SECONDS = 240
CHECKPOINT_FORMAT = 2


class Task(Protocol):
    """What is trained, and on what.

    Attributes:
        uses: How many steps a block serves.
    """

    model: nn.Module
    description: dict[str, Any]
    uses: int

    def simulate(self, samples: int, rank: int, number: int) -> Block:
        """A block of so many samples, on the CPU. It depends on these and the seed alone."""

    def pose(self, draw: Draw) -> tuple[Hashable, list[Tensor]]:
        """The arguments of `loss` in one step. Its variant is None if no CUDA graph can hold it."""

    def loss(self, variant: Any, *inputs: Tensor) -> Tensor: ...

    def validate(self) -> float:
        """The mean PSNR in dB on held-out subjects."""


@dataclass(frozen=True)
class Plan:
    """Each update learns from so many `samples` on each device.

    The run ends after `steps` updates or after `minutes`, whichever is given and comes first.
    """

    steps: int | None
    rate: float
    samples: int = 1
    minutes: float | None = None

    def progress(self, step: int, seconds: float) -> float:
        by_steps = step / self.steps if self.steps else 0
        return max(by_steps, seconds / 60 / self.minutes if self.minutes else 0)


@dataclass(frozen=True)
class StepReport:
    """`loss` is a tensor, since reading it makes the host wait for a GPU."""

    step: int
    progress: float
    loss: Tensor
    validation_psnr: float | None


def train(task: Task, plan: Plan, output: Path, report: Callable[[StepReport], None]) -> None:
    """Train, writing the weights to `output` and a checkpoint beside it as it goes.

    A run that finds the checkpoint goes on from there, exactly as if it had never stopped.
    """
    parallel = distributed.is_initialized()
    rank, devices = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
    learner, checkpoint = _Learner(task), checkpoint_of(output)
    step, seconds = _resume(checkpoint, task, learner.parts)
    simulate = partial(task.simulate, plan.samples, rank)
    draws = feed(simulate, task.uses, step, learner.device, rank, devices)
    start, saved = time.monotonic() - seconds, seconds
    progress = plan.progress(step, seconds)
    while progress < 1:
        step += 1
        # Warm up, hold, then fall linearly to zero.
        rate = plan.rate * min(step / WARM_UP_STEPS, 1.0, (1 - progress) / DECAY_SHARE)
        loss = learner.learn(next(draws), rate)
        seconds = time.monotonic() - start
        if parallel and plan.minutes:
            distributed.broadcast(agreed := torch.tensor(seconds, device=learner.device), 0)
            seconds = agreed.item()
        progress, psnr = plan.progress(step, seconds), None
        if rank == 0 and (seconds - saved >= SAVE_SECONDS or progress >= 1):
            with torch.no_grad():
                psnr = task.validate()
            record = {**task.description, **asdict(plan), "devices": devices, "step": step}
            if progress >= 1:
                record["steps"] = step
            save_model(task.model, output, {**record, "validation_psnr": round(psnr, 3)})
            state = {
                "format": CHECKPOINT_FORMAT,
                "step": step,
                "seconds": seconds,
                "task": task.description,
            }
            with replacing(checkpoint) as unfinished:
                torch.save(state | {"parts": [p.state_dict() for p in learner.parts]}, unfinished)
            saved = seconds
        report(StepReport(step, progress, loss, psnr))


def checkpoint_of(output: Path) -> Path:
    return output.with_suffix(".checkpoint")


class _Learner:
    """Muon for the U-Net's kernels, which it trains in far fewer steps, and Adam for the rest.

    Nothing here reads a value back from the device, so a GPU replays each step from its graphs.
    """

    def __init__(self, task: Task):
        self.task, self.replayer = task, Replayer()
        named = dict(task.model.named_parameters())
        self.parameters = list(named.values())
        self.device = self.parameters[0].device
        sizes = [parameter.numel() for parameter in self.parameters]
        self.gradient = torch.zeros(sum(sizes), device=self.device)
        for parameter, part in zip(self.parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        kernels = [value for name, value in named.items() if name.endswith(".kernel")]
        others = [value for name, value in named.items() if not name.endswith(".kernel")]
        on_cuda = self.device.type == "cuda"
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, betas=(0.9, 0.99), capturable=on_cuda, fused=on_cuda)
        ]
        if kernels:
            self.optimisers.append(Muon(kernels))
        self.parts: list[Any] = [task.model, *self.optimisers]

    def learn(self, draw: Draw, rate: float) -> Tensor:
        variant, inputs = self.task.pose(draw)
        differentiate = partial(self._differentiate, variant)
        if variant is None:
            loss = differentiate(*inputs)
        else:
            loss = self.replayer.run(variant, differentiate, inputs)
        if distributed.is_initialized():
            distributed.all_reduce(self.gradient)
            self.gradient /= distributed.get_world_size()
        self.replayer.run("update", self._update, [torch.full((), rate, device=self.device)])
        return loss

    def _differentiate(self, variant: Hashable, *inputs: Tensor) -> Tensor:
        loss = self.task.loss(variant, *inputs)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        torch.cat([gradient.flatten() for gradient in gradients], out=self.gradient)
        return loss.detach()

    def _update(self, rate: Tensor) -> Tensor:
        """Clip the gradient's norm to 1. One that is not finite counts as zero."""
        norm = self.gradient.norm()
        self.gradient.div_(norm.clamp(min=1)).nan_to_num_(0, 0, 0)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            optimiser.step()
        return norm


def _resume(checkpoint: Path, task: Task, parts: list[Any]) -> tuple[int, float]:
    """Load the checkpoint, if there is one. Returns the steps it has done, and their seconds."""
    if not checkpoint.exists():
        return 0, 0.0
    state = torch.load(checkpoint, "cpu", weights_only=True)
    if state.get("format") != CHECKPOINT_FORMAT:
        raise InputError(f"{checkpoint} is from another release; go on from the model beside it")
    if state["task"] != task.description:
        raise InputError(f"{checkpoint} is from a run with other data or settings; remove it")
    for part, saved in zip(parts, state["parts"], strict=True):
        part.load_state_dict(saved)
    return state["step"], state["seconds"]
