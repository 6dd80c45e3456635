"""Reading whatever is usable among files and folders."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from adapters.images.corpus import MANIFEST
from adapters.scan import RefusedError
from recon_core.types import InputError

T = TypeVar("T")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once, in a fixed order. A corpus appears as its manifest alone."""
    found: dict[Path, Path] = {}
    for path in paths:
        for file in _files(path):
            found.setdefault(file.resolve(strict=True), file)
    return list(found.values())


def read_each(
    files: Iterable[Path],
    read: Callable[[Path], Iterable[T]],
    named: Sequence[Path],
    skipped: Callable[[Path, str], object],
) -> Iterator[T]:
    """What `read` gives. A file that it refuses is skipped, unless it was asked for by name."""
    for file in files:
        try:
            yield from read(file)
        except (RefusedError, InputError) as error:
            if file in named or file.name == MANIFEST:
                raise RefusedError(f"{file}: {error}") from error
            skipped(file, str(error))


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (path / MANIFEST).is_file():
        yield path / MANIFEST
    else:
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and (child.is_dir() or child.is_file()):
                yield from _files(child)
