"""The slices that `train` learns from."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import Progress

from adapters.images.corpus import holds_frames, read_corpus, read_frames
from adapters.images.dicom import read_dicom
from adapters.images.kspace import holds_kspace, read_full_series
from node.cli.research import read_files
from node.errors import NodeError
from recon_core import reconstruct
from recon_core.types import Slice

MIN_SIDE = 64


def training_slices(
    paths: Sequence[Path], anatomies: Sequence[str], device: str, scratch: Path, progress: Progress
) -> list[Slice]:
    """The usable slices of the anatomies, or of all. They lie in a nameless file in `scratch`."""
    wanted, found = {name.lower() for name in anatomies}, set()

    def usable() -> Iterator[Slice]:
        for item in read_files(paths, partial(_read, device=device), progress):
            if min(item.image.shape[-2:]) >= MIN_SIDE and np.ptp(np.abs(item.image)) > 0:
                found.add(item.anatomy)
                if not wanted or item.anatomy in wanted:
                    yield item
        if not found:
            raise NodeError(f"found no MR image of at least {MIN_SIDE} × {MIN_SIDE} pixels")
        if absent := wanted - found:
            known = ", ".join(sorted(found))
            raise NodeError(f"the data has no anatomy '{min(absent)}', only {known}")

    return _on_disk(usable(), scratch)


def _read(path: Path, device: str) -> Iterator[Slice]:
    if path.suffix.lower() == ".csv":
        yield from read_corpus(path)
    elif holds_frames(path):
        yield from read_frames(path)
    elif holds_kspace(path):
        for series in read_full_series(path):
            for image in reconstruct(series.measurements, "sense", device=device).image:
                yield Slice(image, series.subject, series.anatomy)
    else:
        yield from read_dicom(path)


def _on_disk(slices: Iterable[Slice], folder: Path) -> list[Slice]:
    """The same slices in a memory map, since a site's archive may be larger than its memory."""
    places = []
    with tempfile.TemporaryFile(dir=folder) as file:
        for item in slices:
            layout = (item.image.shape, item.image.dtype)
            places.append((replace(item, image=np.empty(0)), layout, file.tell()))
            file.write(item.image.tobytes())
        file.flush()
        pages = np.memmap(file, mode="r")
    return [replace(item, image=np.ndarray(*layout, pages, at)) for item, layout, at in places]
