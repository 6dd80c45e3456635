"""Arrays that may be too large for memory."""

import math
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from recon_core.types import ComplexArray

Lines = NDArray[np.intp]
IN_MEMORY_BYTES = 512 << 20


class _Paged(np.ndarray):
    """An array in a nameless file. Each access hands back the pages of the one before."""

    pages: mmap.mmap | None = None

    def __getitem__(self, key: Any) -> Any:
        self._release()
        return np.asarray(self)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        np.asarray(self)[key] = value
        self._release()

    def _release(self) -> None:
        if self.pages is not None:
            self.pages.madvise(mmap.MADV_DONTNEED)


class _Spread:
    """K-space that is kept as its sampled lines. Slices get their zeros back as they are read."""

    def __init__(self, kept: ComplexArray, lines: Lines, height: int):
        self._kept, self._lines = kept, lines
        self.shape = (*kept.shape[:2], height, kept.shape[3])
        self.ndim, self.dtype = kept.ndim, kept.dtype

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, slices: int | slice) -> ComplexArray:
        kept = self._kept[slices]
        full = np.zeros((*kept.shape[:-2], *self.shape[2:]), self.dtype)
        full[..., self._lines, :] = kept
        return full

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ComplexArray:
        return np.asarray(self[:], dtype)


def lines_to_keep(shape: tuple[int, int, int, int], sampled: Lines) -> Lines:
    """All lines of k-space that fits in memory. Of more, zeros would only keep the disk busy."""
    return np.arange(shape[2]) if 8 * math.prod(shape) <= IN_MEMORY_BYTES else sampled


def spread(kept: ComplexArray, lines: Lines, height: int) -> ComplexArray:
    """[slices, coils, height, width] from some of its lines, to be indexed by slice alone."""
    return kept if len(lines) == height else cast(ComplexArray, _Spread(kept, lines, height))


def zeros(shape: tuple[int, ...], folder: Path | None) -> ComplexArray:
    """In memory if it is small, and otherwise on the disk in `folder`."""
    size = 8 * math.prod(shape)
    if size <= IN_MEMORY_BYTES:
        return np.zeros(shape, np.complex64)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        # A full disk is an error here. Later, in the map, it would kill the process.
        os.posix_fallocate(file.fileno(), 0, size)
        pages = mmap.mmap(file.fileno(), size)
    array = _Paged(shape, np.complex64, pages)
    array.pages = pages
    return array
