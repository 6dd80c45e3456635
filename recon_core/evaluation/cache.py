"""Results on disk, by what they were made from, so that a long run resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recon_core.files import replacing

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
            with replacing(path) as partial, partial.open("wb") as file:
                np.savez(file, **arrays)
        with np.load(path) as stored:
            return dict(stored)
