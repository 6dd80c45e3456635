"""Arrays that may be too large for memory."""

import math
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from recon_core.types import ComplexArray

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
