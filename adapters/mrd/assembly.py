"""From planned readouts to the core's `Measurements`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adapters.mrd import scratch
from adapters.mrd.lines import LineReader, PackedSlices, SampleReader
from adapters.mrd.plan.calibration import MAX_LINES, reference_shape
from adapters.mrd.plan.frames import FrameOrder
from adapters.mrd.plan.source import Indices, Placed, SeriesPlan, Volume
from recon_core.physics.fourier import resized, to_pixels
from recon_core.types import (
    Cartesian,
    ComplexArray,
    Layout,
    Measurements,
    OutputGrid,
    Samples,
    Trajectory,
)

OrderedPlan = tuple[SeriesPlan, FrameOrder]
_BLOCK_BYTES = 64 << 20


def sharing_maps(series: list[OrderedPlan]) -> list[list[OrderedPlan]]:
    """Echoes and sets of the same slices on one grid. Each repetition of a slab stands alone."""
    groups = defaultdict(list)
    for plan, order in series:
        grid, counters = plan.grid, plan.counters
        repetition = counters["repetition"][0] if grid.is_3d else 0
        slices = np.unique(counters["slice"]).tobytes()
        groups[id(plan.source), plan.shape, repetition, slices].append((plan, order))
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
        self.is_on_grid = volumes[0].points is None
        reader = LineReader if self.is_on_grid else SampleReader
        self._lines = reader(self.plan.source, grid, conjugate, self.along_readout)

        # A slab is a 2D slice or a 3D slab, and a cell is one of them in one frame.
        in_space = dict.fromkeys(
            self.plan.counters["slice"][order.indices // grid.z.pixels].tolist()
        )
        self.shifts: tuple[float, ...] = ()
        if bands := self.plan.source.bands:
            in_space, self.shifts = dict.fromkeys(bands.groups.ravel().tolist()), bands.shifts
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
        # Every band of a group has the same readouts, so the first stands for them all.
        bands = len(self.shifts) or 1
        stored = {(f, s // bands): v for (f, s), v in self._volumes.items() if s % bands == 0}
        height = max(len(np.unique(volume.data.y)) for volume in stored.values())
        width = self.columns.size if self.is_on_grid else self._lines.width
        shape = (self.frames, self.slabs // bands * self.across.pixels, coils, height, width)
        kspace = (
            self._slabs(shape, folder) if grid.is_3d else PackedSlices(shape, stored, self._lines)
        )
        sampling = self._cartesian if self.is_on_grid else self._trajectory
        if noise is not None:
            noise = (noise.conj() if self._lines.conjugate else noise) * self._noise_share()
        return Measurements(
            kspace,
            self._calibration(folder),
            noise,
            sampling(stored, kspace),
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

    def _cartesian(self, stored: dict[tuple[int, int], Volume], kspace: Samples) -> Cartesian:
        cells = (self.frames, kspace.shape[1] // self.across.pixels)
        lines = np.zeros((*cells, self.grid.y.size), bool)
        rows = self.grid.y.size if self.along_readout else 1
        points = np.ones((*cells, rows, self.columns.size), bool)
        for cell, volume in stored.items():
            lines[cell] = volume.mask.any(1)
            points[cell] = (
                volume.mask if self.along_readout else self._lines.measured(volume.data.rows[0])
            )
        lines, points = (mask.repeat(self.across.pixels, 1) for mask in (lines, points))
        if self.plan.source.has_zero_samples:
            points = np.zeros((*lines.shape, self.columns.size), bool)
            for image in zip(*np.nonzero(lines.any(2)), strict=True):
                points[image][lines[image]] = kspace[image][:, : lines[image].sum()].any(0)
        return Cartesian(lines, None if points.all() else points, self.shifts)

    def _trajectory(self, stored: dict[tuple[int, int], Volume], kspace: Samples) -> Trajectory:
        points = np.full((self.frames, self.slabs, *kspace.shape[3:], 2), np.nan, np.float32)
        for cell, volume in stored.items():
            assert volume.points is not None
            points[cell] = volume.points[..., ::-1]
        if self.slabs > 1:
            points = points.repeat(self.across.pixels, 1)
        return Trajectory(points, (self.grid.y.size, self.grid.x.size))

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
