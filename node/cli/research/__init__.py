"""What `train` and `evaluate` share: their options, their progress bar and how they read files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA where there is one.")
]
Seed = Annotated[int, typer.Option(min=0, help="Fixes all random numbers.")]


def progress_bar(quiet: bool = False) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True),
        speed_estimate_period=300,
    )


def read_files(
    paths: Sequence[Path], read: Callable[[Path], Iterable[T]], progress: Progress
) -> Iterator[T]:
    """Read the files and folders, and say what was skipped."""
    from adapters.images.finding import find_files, read_each

    skipped: dict[str, list[Path]] = defaultdict(list)
    files = progress.track(find_files(paths), description="files")
    yield from read_each(files, read, paths, lambda file, why: skipped[why].append(file))
    for why, alike in skipped.items():
        others = f" and {len(alike) - 1} more" * (len(alike) > 1)
        progress.print(f"skipped {alike[0]}{others}: {why}")
