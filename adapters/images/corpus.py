"""A corpus: a manifest that lists npz files of images, with their subject and anatomy."""

import csv
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.scan import RefusedError
from recon_core.types import Slice

MANIFEST = "manifest.csv"
COLUMNS = ("file", "subject", "anatomy")


def read_corpus(manifest: Path) -> Iterator[Slice]:
    """The slices, in the manifest's order."""
    for row in _rows(manifest):
        try:
            images = read_array(manifest.parent / row["file"], "images")
            if images.ndim not in (2, 3) or not images.size:
                raise RefusedError(f"its shape is {images.shape}, not (slices, height, width)")
        except RefusedError as error:
            raise RefusedError(f"{row['file']}: {error}") from error
        for image in images.reshape(-1, *images.shape[-2:]):
            yield Slice(image, row["subject"], row["anatomy"].lower())


def holds_frames(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as file:
        return "images.npy" in file.namelist()


def read_frames(path: Path) -> Iterator[Slice]:
    """Each slice of a cine or an echo train with all its frames. The file is one subject."""
    images = read_array(path, "images")
    if images.ndim != 4 or not images.size:
        raise RefusedError(f"its shape is {images.shape}, not (frames, slices, height, width)")
    for frames in images.swapaxes(0, 1):
        yield Slice(frames, str(path), "series")


def read_array(path: Path, name: str) -> NDArray[np.generic]:
    """One array of numbers from an npz file."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            array = file[name]
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise RefusedError(f"not an npz file with an array '{name}'") from error
    if not np.issubdtype(array.dtype, np.number) or not np.isfinite(array).all():
        raise RefusedError(f"'{name}' must hold finite numbers")
    return array


def _rows(path: Path) -> Iterator[dict[str, str]]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise RefusedError("not UTF-8: save it as CSV UTF-8") from error
    rows = enumerate(csv.reader(lines, skipinitialspace=True), 1)
    filled = [(line, [cell.strip() for cell in row]) for line, row in rows if "".join(row).strip()]
    header = [name.lower() for name in filled[0][1]] if filled else []
    if not set(COLUMNS) <= set(header):
        raise RefusedError(f"it must begin with the comma-separated names {', '.join(COLUMNS)}")
    for line, cells in filled[1:]:
        row = dict(zip(header, cells, strict=False))
        if missing := [name for name in COLUMNS if not row.get(name)]:
            raise RefusedError(f"line {line} has no {missing[0]}")
        yield row
