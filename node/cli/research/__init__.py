"""What `train` and `evaluate` share: their options, and how they read files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.progress import Progress

from node.text import printable

T = TypeVar("T")
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA where there is one.")
]
Seed = Annotated[int, typer.Option(min=0, help="Fixes all random numbers.")]


def read_files(
    paths: Sequence[Path], read: Callable[[Path], Iterable[T]], progress: Progress
) -> Iterator[T]:
    """Read the files and folders, and say what was skipped."""
    from adapters.images.finding import find_files, read_each

    skipped: dict[str, list[Path]] = defaultdict(list)
    files = progress.track(find_files(paths), description="files")
    yield from read_each(files, read, paths, lambda file, why: skipped[why].append(file))
    for why, alike in skipped.items():
        others = f" and {len(alike) - 1} more" if len(alike) > 1 else ""
        progress.print(printable(f"skipped {alike[0]}{others}: {why}"))
