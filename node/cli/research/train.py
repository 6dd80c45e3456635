"""`biasrecon train`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from node.cli.research import Device, Seed
from node.cli.terminal import progress_bar
from node.errors import NodeError

if TYPE_CHECKING:
    from recon_core.training.loop import Plan, StepReport, Task

Stage = StrEnum("Stage", ["score", "sampler", "modl"])
Size = StrEnum("Size", ["small", "large", "paper"])


def train(
    data: Annotated[
        list[Path],
        typer.Argument(help="A corpus folder, or fastMRI, MRD and DICOM files and folders."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for each STAGE.safetensors.")
    ],
    stage: Annotated[
        list[Stage] | None,
        typer.Option(help="What to train; may be repeated. By default score, then sampler."),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="Go on from 'packaged' weights, a folder of models, or a model file.",
        ),
    ] = None,
    size: Annotated[
        Size | None, typer.Option(help="The size of a new score network. By default small.")
    ] = None,
    anatomy: Annotated[
        list[str] | None, typer.Option(help="Learn from this anatomy only; may be repeated.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Updates in each stage.")] = None,
    minutes: Annotated[
        float | None, typer.Option(min=1e-6, help="The time for each stage, in place of its steps.")
    ] = None,
    rate: Annotated[float | None, typer.Option(min=1e-12, help="The peak learning rate.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Samples per update and device.")
    ] = None,
    sampler_steps: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="The sampler's DDIM steps. Fewer make it faster."),
    ] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train a prior. The same command goes on after an interruption."""
    usual = [Stage.score] if size == Size.paper else [Stage.score, Stage.sampler]
    stages = [name for name in Stage if name in (stage or usual)]
    if size and (start or Stage.score not in stages):
        raise typer.BadParameter("only a new score network has a size", param_hint="--size")
    if size == Size.paper and Stage.sampler in stages:
        raise typer.BadParameter("the paper's network has no sampler stage", param_hint="--size")

    from node.cli.research.training_data import training_slices
    from recon_core.training import processes
    from recon_core.training.loop import Plan
    from recon_core.training.stages import set_up

    with processes.joined(device) as place, progress_bar(not processes.is_first()) as progress:
        output.mkdir(parents=True, exist_ok=True)
        slices = training_slices(data, anatomy or [], str(place), output, progress)
        subjects = len({item.subject for item in slices})
        progress.print(f"{len(slices)} slices of {subjects} subjects, on {place}")
        for name in stages:
            origin = _origin(name, start, output, is_first=name == stages[0])
            task, plan = set_up(
                name, slices, origin, size or Size.small, seed, place, sampler_steps
            )
            limit = steps or (None if minutes else plan.steps)
            plan = Plan(limit, rate or plan.rate, samples or plan.samples, minutes)
            path = output / f"{name}.safetensors"
            _run(name, task, plan, path, progress)
            processes.wait_for_all()
            if processes.is_first():
                print(f"Wrote {path}")


def _origin(stage: Stage, start: str | None, output: Path, is_first: bool) -> Path | None:
    """The model that a stage starts from. None is a new network."""
    from recon_core.prior.catalog import PACKAGED

    given = PACKAGED if start == "packaged" else Path(start) if start else None
    if given and given.is_dir():
        return given / f"{stage}.safetensors"
    if given and is_first:
        return given
    score = output / "score.safetensors"
    return score if stage == Stage.sampler and score.exists() else None


def _run(name: str, task: "Task", plan: "Plan", path: Path, progress: Progress) -> None:
    from recon_core.training import loop

    if path.exists() and not loop.checkpoint_of(path).exists():
        raise NodeError(f"{path} exists already, without a checkpoint: choose another folder")
    bar = progress.add_task(name, total=100)

    def show(report: "StepReport") -> None:
        progress.update(bar, completed=100 * min(report.progress, 1))
        if (psnr := report.validation_psnr) is not None:
            found = f"loss {report.loss:.3f}, {psnr:.2f} dB on held-out subjects"
            progress.print(f"{name} step {report.step}: {found}")

    loop.train(task, plan, path, show)
    progress.update(bar, completed=100)
