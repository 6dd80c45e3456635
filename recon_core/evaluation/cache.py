"""Results on disk, by what they were made from, so that a long run resumes."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
Arrays = dict[str, Any]


def key_of(*parts: Any) -> str:
    """A hash of arrays and plain JSON values."""

    def digest(array: np.ndarray) -> list[Any]:
        return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps([FORMAT, *parts], default=digest).encode()).hexdigest()


class Cache:
    def __init__(self, folder: Path):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, key: str, compute: Callable[[], Arrays], redo: bool = False) -> Arrays:
        path = self.folder / f"{key}.npz"
        if redo or not path.exists():
            arrays = compute()
            partial = path.with_suffix(f".{os.getpid()}.npz")
            np.savez(partial, **arrays)
            partial.replace(path)
        with np.load(path) as stored:
            return dict(stored)
