"""From planned readouts to the core's `Measurements`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adapters.mrd import scratch
from adapters.mrd.plan.calibration import MAX_LINES, reference_shape
from adapters.mrd.plan.frames import FrameOrder
from adapters.mrd.plan.grid import Grid
from adapters.mrd.plan.source import Indices, Placed, SeriesPlan, Source, Volume
from recon_core.physics.fourier import resized, to_image, to_kspace, to_pixels
from recon_core.types import Cartesian, ComplexArray, Layout, Mask, Measurements, OutputGrid

OrderedPlan = tuple[SeriesPlan, FrameOrder]
_BLOCK_BYTES = 64 << 20
_READ_BYTES = 2 << 20


def sharing_maps(series: list[OrderedPlan]) -> list[list[OrderedPlan]]:
    """Echoes and sets of the same slices on one grid. Each repetition of a slab stands alone."""
    groups = defaultdict(list)
    for plan, order in series:
        grid, counters = plan.grid, plan.counters
        shape = [(axis.size, axis.extent) for axis in (grid.x, grid.y, grid.z)]
        repetition = counters["repetition"][0] if grid.is_3d else 0
        slices = np.unique(counters["slice"]).tobytes()
        groups[id(plan.source), *shape, repetition, slices].append((plan, order))
    return list(groups.values())


class Assembler:
    """Puts series that share their maps on the core's axes of frames and slices.

    The core solves 2D slices, so a slab is first transformed along a fully sampled axis. That is
    the partition axis if it can be. Otherwise it is the readout, and each of the core's slices is
    then a plane of lines and partitions.
    """

    def __init__(self, series: list[OrderedPlan], conjugate: bool) -> None:
        self.series, (self.plan, order) = series, series[0]
        self.grid = grid = self.plan.grid
        volumes = [volume for plan, _ in series for volume in plan.volumes]
        self.along_readout = not all((v.mask == v.mask[:, :1]).all() for v in volumes)
        self.across, self.columns = (grid.x, grid.z) if self.along_readout else (grid.z, grid.x)
        self._lines = _LineReader(self.plan.source, grid, conjugate, self.along_readout)

        # A slab is a 2D slice or a 3D slab, and a cell is one of them in one frame.
        in_space = dict.fromkeys(
            self.plan.counters["slice"][order.indices // grid.z.pixels].tolist()
        )
        slabs = {counter: index for index, counter in enumerate(in_space)}
        self.slabs = len(slabs)
        self.times = max(max(Counter(plan.counters["slice"]).values()) for plan, _ in series)
        self.frames = len(series) * self.times
        self.slice_count = self.frames * self.slabs * self.across.pixels
        images = self.frames * self.slabs * grid.z.pixels
        self.plan.source.limits.check("images", images, f"a scan of {images} images")
        self._volumes: dict[tuple[int, int], Volume] = {}
        self._cells: list[list[int]] = []
        for contrast, (plan, _) in enumerate(series):
            frames = dict.fromkeys(slabs, contrast * self.times)
            self._cells.append([])
            for volume, counter in zip(plan.volumes, plan.counters["slice"].tolist(), strict=True):
                self._volumes[frames[counter], slabs[counter]] = volume
                self._cells[-1].append(frames[counter] * self.slabs + slabs[counter])
                frames[counter] += 1

    def measurements(self, noise: ComplexArray | None, folder: Path | None) -> Measurements:
        """`noise` is the covariance of one stored sample. Large slabs are kept in `folder`."""
        grid, coils = self.grid, self.plan.source.coils
        height = max(len(np.unique(volume.data.y)) for volume in self._volumes.values())
        shape = (self.frames, self.slabs * self.across.pixels, coils, height, self.columns.size)
        kspace = (
            self._slabs(shape, folder) if grid.is_3d else _Slices(shape, self._volumes, self._lines)
        )
        if noise is not None:
            noise = (noise.conj() if self._lines.conjugate else noise) * self._noise_share()
        return Measurements(
            kspace,
            self._calibration(folder),
            noise,
            self._sampling(kspace),
            len(self.series),
            OutputGrid(
                grid.y.extent, self.columns.extent, grid.x.pixels if self.along_readout else 0
            ),
            self._layouts(),
        )

    def _layouts(self) -> tuple[Layout, ...]:
        layouts, depth = [], self.grid.z.pixels
        for (plan, order), cells in zip(self.series, self._cells, strict=True):
            volume, partition = np.divmod(order.indices, depth)
            places = np.array(cells)[volume] * depth + partition
            layouts.append(Layout(plan.label, order.frames, places.tolist()))
        return tuple(layouts)

    def _sampling(self, kspace: "ComplexArray | _Slices") -> Cartesian:
        lines = np.zeros((self.frames, self.slabs, self.grid.y.size), bool)
        rows = self.grid.y.size if self.along_readout else 1
        points = np.ones((self.frames, self.slabs, rows, self.columns.size), bool)
        for cell, volume in self._volumes.items():
            lines[cell] = volume.mask.any(1)
            points[cell] = volume.mask if self.along_readout else self._lines.measured(volume.data)
        lines, points = (mask.repeat(self.across.pixels, 1) for mask in (lines, points))
        if self.plan.source.has_zero_samples:
            points = np.zeros((*lines.shape, self.columns.size), bool)
            for image in zip(*np.nonzero(lines.any(2)), strict=True):
                points[image][lines[image]] = kspace[image][:, : lines[image].sum()].any(0)
        return Cartesian(lines, None if points.all() else points)

    def _noise_share(self) -> float:
        """What averaging, and lower resolution across the slices, leave of the noise's variance."""
        data = self.plan.volumes[0].data
        counts = np.unique(data.y * self.grid.z.size + data.z, return_counts=True)[1]
        return float(np.mean(1 / counts)) * min(1, self.across.padded / self.across.size)

    def _slabs(self, shape: tuple[int, ...], folder: Path | None) -> ComplexArray:
        kspace = scratch.zeros(shape, folder)
        for (frame, slab), volume in self._volumes.items():
            for start, _, block in self._blocks(volume.data, self.grid.z.size):
                kspace[frame, self._slices_of(slab), :, start : start + block.shape[2]] = block
        return kspace

    def _calibration(self, folder: Path | None) -> ComplexArray | None:
        references: dict[int, Placed] = {}
        for (_, slab), volume in self._volumes.items():
            if volume.reference:
                references.setdefault(slab, volume.reference)
        if not references:
            return None
        (height, depth), width = reference_shape(self.grid), min(self.columns.size, MAX_LINES)
        shape = (self.slabs * self.across.pixels, self.plan.source.coils, height, width)
        calibration = scratch.zeros(shape, folder)
        for slab, reference in references.items():
            for _, lines, block in self._blocks(reference, depth):
                calibration[self._slices_of(slab), :, lines] = resized(block, width, 3)
        return calibration

    def _slices_of(self, slab: int) -> slice:
        return slice(slab * self.across.pixels, (slab + 1) * self.across.pixels)

    def _blocks(self, part: Placed, depth: int) -> Iterator[tuple[int, Indices, ComplexArray]]:
        """Some lines at a time: the count before them, their indices, and the core's slices."""
        line_bytes = (
            8 * self.plan.source.coils * max(depth, self.grid.z.padded) * self.grid.oversampled
        )
        sampled, step = np.unique(part.y), max(1, _BLOCK_BYTES // line_bytes)
        for start in range(0, len(sampled), step):
            lines = sampled[start : start + step]
            block = self._lines.read(part, lines, depth)
            if self.along_readout:
                yield start, lines, block.transpose(3, 2, 0, 1)
            elif self.grid.is_3d:
                yield start, lines, to_pixels(block.transpose(1, 2, 0, 3), self.across.extent, 0)
            else:
                yield start, lines, block.transpose(1, 2, 0, 3)


@dataclass(frozen=True)
class _LineReader:
    """Turns readouts into lines of the grid. `to_columns` also transforms along the readout."""

    source: Source
    grid: Grid
    conjugate: bool
    to_columns: bool

    def read(self, part: Placed, lines: Indices, depth: int) -> ComplexArray:
        """[lines, partitions, coils, readout], each line the mean of its readouts."""
        coils = self.source.coils
        chosen = np.flatnonzero((part.y >= lines[0]) & (part.y <= lines[-1]))
        cells = np.searchsorted(lines, part.y[chosen]) * depth + part.z[chosen]
        width = self.grid.x.pixels if self.to_columns else self.grid.x.size
        block = np.zeros((len(lines) * depth, coils, width), np.complex64)
        counts = np.bincount(cells, minlength=len(block))
        # Pieces that fit the processor's cache transform several times faster.
        step = max(1, _READ_BYTES // (8 * coils * self.grid.oversampled))
        with np.errstate(all="ignore"):  # The core refuses what is not finite.
            for start in range(0, len(chosen), step):
                piece = slice(start, start + step)
                readouts = self._readouts(part.rows[chosen[piece]], self.measured(part))
                if counts.max() == 1:
                    block[cells[piece]] = readouts
                else:
                    for cell, readout in zip(cells[piece], readouts, strict=True):
                        block[cell] += readout / np.float32(counts[cell])
        return block.reshape(len(lines), depth, coils, width)

    def measured(self, part: Placed) -> Mask:
        """Which points of a line the readouts reach, once their oversampling is removed."""
        size, oversampled = self.grid.x.size, self.grid.oversampled
        _, indices = self.grid.columns(self.source.raw.heads[part.rows[0]])
        positions = (np.arange(size) - size // 2) * oversampled / size + oversampled // 2
        slack = 1 if size < oversampled else 0
        return (positions >= indices.min() - slack) & (positions <= indices.max() + slack)

    def _readouts(self, rows: Indices, measured: Mask) -> ComplexArray:
        """[rows, coils, readout] without oversampling."""
        grid, x, raw = self.grid, self.grid.x, self.source.raw
        kept, indices = grid.columns(raw.heads[rows[0]])
        first, last = sorted((indices[0], indices[-1]))
        data = raw.samples(rows)[..., kept][..., :: 1 if indices[0] == first else -1]
        if self.conjugate:
            data = data.conj()
        if len(indices) < grid.oversampled:
            data = np.pad(data, [(0, 0), (0, 0), (first, grid.oversampled - 1 - last)])
        if x.size < grid.oversampled:
            data = to_kspace(resized(to_image(data, 2), x.size, 2), 2)
            data[..., ~measured] = 0
        return to_pixels(data, x.extent, 2) if self.to_columns else data


@dataclass(frozen=True)
class _Slices:
    """The packed lines of 2D images, which are read from the raw data when the core asks."""

    shape: tuple[int, ...]
    volumes: dict[tuple[int, int], Volume]
    lines: _LineReader

    def __getitem__(self, image: tuple[int, int]) -> ComplexArray:
        data = self.volumes[image].data
        return self.lines.read(data, np.unique(data.y), 1)[:, 0].swapaxes(0, 1)
