"""Cuts a scan into the parts that are solved at once."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from recon_core.runtime.reading import Reader

MAX_PROBE_SLICES, SLICES_PER_PROBE = 3, 32
# A window finds its slice's maps anew and solves its margins in vain, so it is not too short.
MIN_WINDOW, WINDOW_PER_NEIGHBOUR = 4, 6


class Part(NamedTuple):
    """Slices of a single frame, or frames of a single slice."""

    frames: range
    slices: range

    @property
    def images(self) -> int:
        return len(self.frames) * len(self.slices)

    @property
    def place(self) -> tuple[slice, slice]:
        """Its index into an array of [frames, slices]."""
        frames, slices = (slice(axis.start, axis.stop) for axis in self)
        return frames, slices


class Window(NamedTuple):
    """The images to make, and those to read for them, which include their neighbours."""

    wanted: Part
    read: Part


def runs(reader: Reader) -> list[Part]:
    """Neighbouring slices that are sampled alike, or neighbouring frames. Empty images are in none.

    A frame's neighbours are the other times of its contrast or, without those, the other contrasts.
    """
    if reader.frames == 1:
        keys = [measured and reader.pattern(s) for s, measured in enumerate(reader.is_measured[0])]
        return [Part(range(1), slices) for slices in _equal_runs(keys)]
    length = reader.times if reader.times > 1 else reader.frames
    return [
        Part(frames, range(index, index + 1))
        for index, column in enumerate(reader.is_measured.T)
        for frames in _equal_runs([m and 1 + frame // length for frame, m in enumerate(column)])
    ]


def windows(found: list[Part], size: int, neighbours: int) -> Iterator[Window]:
    """Batches of about `size` images. Frames come with so many `neighbours` on each side."""
    for frames, slices in found:
        if len(frames) == 1:
            for start in range(0, len(slices), size):
                part = Part(frames, slices[start : start + size])
                yield Window(part, part)
            continue
        longest = max(size, MIN_WINDOW, WINDOW_PER_NEIGHBOUR * neighbours)
        count = max(1, math.ceil((len(frames) - 2 * neighbours) / longest))
        for number in range(count):
            start, stop = (len(frames) * n // count for n in (number, number + 1))
            read = frames[max(0, start - neighbours) : stop + neighbours]
            yield Window(Part(frames[start:stop], slices), Part(read, slices))


def probe(reader: Reader, found: list[Part], neighbours: int) -> Part:
    """What to adapt on: a few slices, or one window, of the longest and then most central run."""

    def rank(run: Part) -> tuple[int, int]:
        return run.images, -abs(run.slices.start + run.slices.stop - reader.slices)

    frames, slices = max(found, key=rank)
    middle = (len(frames) - 1) // 2
    count = min(1 + len(slices) // SLICES_PER_PROBE, MAX_PROBE_SLICES)
    gap = max(1, len(slices) // (count + 1))
    first = (len(slices) - gap * (count - 1)) // 2
    return Part(
        frames[max(0, middle - neighbours) : middle + neighbours + 1], slices[first::gap][:count]
    )


def _equal_runs(keys: list[object]) -> Iterator[range]:
    """The runs of equal keys, except those that are false."""
    for key, run in groupby(range(len(keys)), keys.__getitem__):
        if key:
            indices = list(run)
            yield range(indices[0], indices[-1] + 1)
