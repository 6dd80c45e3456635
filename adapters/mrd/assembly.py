"""From readouts to the core's k-space, and from its images to frames."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from adapters.mrd import scratch
from adapters.mrd.plan.calibration import MAX_LINES, reference_shape
from adapters.mrd.plan.grid import Axis
from adapters.mrd.plan.source import Placed, SeriesPlan
from recon_core.types import ComplexArray, Measurements

_BLOCK_BYTES = 64 << 20
_READ_BYTES = 2 << 20


class Assembler:
    """The core solves 2D slices, so a slab is first transformed along a fully sampled axis.

    That is the partition axis if it can be. Otherwise it is the readout, and each of the core's
    slices is then a plane of lines and partitions.
    """

    def __init__(self, plan: SeriesPlan, conjugate: bool) -> None:
        self.raw, self.plan, self.grid, self.conjugate = plan.source.raw, plan, plan.grid, conjugate
        self.along_readout = not all(
            (volume.mask == volume.mask[:, :1]).all() for volume in plan.volumes
        )
        x, z = self.grid.x, self.grid.z
        self.across, self.columns = (x, z) if self.along_readout else (z, x)
        self.slice_count = len(plan.volumes) * self.across.pixels

    def measurements(self, noise: ComplexArray | None, folder: Path | None) -> Measurements:
        """`noise` is the covariance of one stored sample."""
        grid, volumes = self.grid, self.plan.volumes
        kspace = self._stack(
            [volume.data for volume in volumes], grid.y.size, grid.z.size, self.columns.size, folder
        )
        calibration = None
        if references := [volume.reference for volume in volumes if volume.reference]:
            width = min(self.columns.size, MAX_LINES)
            calibration = self._stack(references, *reference_shape(grid), width, folder)
        if noise is not None:
            noise = (noise.conj() if self.conjugate else noise) * self._noise_share()
        return Measurements(kspace, calibration, noise)

    def to_frames(self, image: ComplexArray, order: NDArray[np.intp]) -> NDArray[np.float32]:
        """Magnitudes [frames, rows, columns]. `order` lists the frames as they are to be shown."""
        grid = self.grid
        frames = np.empty((len(order), grid.y.pixels, grid.x.pixels), np.float32)
        places = np.argsort(order).reshape(len(self.plan.volumes), grid.z.pixels)
        for index, plane in enumerate(image):
            pixels = np.abs(resampled(resampled(plane, grid.y, 0), self.columns, 1))
            volume, position = divmod(index, self.across.pixels)
            if self.along_readout:
                frames[places[volume], :, position] = pixels.T
            else:
                frames[places[volume, position]] = pixels
        return frames

    def _noise_share(self) -> float:
        """What averaging, and lower resolution across the slices, leave of the noise's variance."""
        data = self.plan.volumes[0].data
        counts = np.unique(data.y * self.grid.z.size + data.z, return_counts=True)[1]
        return float(np.mean(1 / counts)) * min(1, self.across.padded / self.across.size)

    def _stack(
        self, parts: list[Placed], height: int, depth: int, width: int, folder: Path | None
    ) -> ComplexArray:
        """[slices, coils, height, width] from volumes on a grid of `height` × `depth` lines."""
        count, coils = self.across.pixels, self.plan.source.coils
        anywhere = np.unique(np.concatenate([part.y for part in parts]))
        kept = scratch.lines_to_keep((len(parts) * count, coils, height, width), anywhere)
        stack = scratch.zeros((len(parts) * count, coils, len(kept), width), folder)
        line_bytes = 8 * coils * max(depth, self.grid.z.padded) * self.grid.oversampled
        step = max(1, _BLOCK_BYTES // line_bytes)
        first: dict[Placed, slice] = {}
        for index, part in enumerate(parts):
            slices = slice(index * count, (index + 1) * count)
            if first.setdefault(part, slices) != slices:  # Frames that share one reference.
                stack[slices] = stack[first[part]]
                continue
            sampled = np.unique(part.y)
            for lines in np.split(sampled, range(step, len(sampled), step)):
                block = self._lines(part, lines, depth)
                if self.along_readout:
                    block = block.transpose(3, 2, 0, 1)
                else:
                    block = block.transpose(1, 2, 0, 3)
                    block = to_pixels(block, self.across, 0) if self.grid.is_3d else block
                stack[slices, :, np.searchsorted(kept, lines)] = resized(block, width, 3)
        return scratch.spread(stack, kept, height)

    def _lines(self, part: Placed, lines: NDArray[np.intp], depth: int) -> ComplexArray:
        """[lines, partitions, coils, readout], each line the mean of its readouts."""
        chosen = np.flatnonzero((part.y >= lines[0]) & (part.y <= lines[-1]))
        cells = np.searchsorted(lines, part.y[chosen]) * depth + part.z[chosen]
        width = self.grid.x.pixels if self.along_readout else self.grid.x.size
        block = np.zeros((len(lines) * depth, self.plan.source.coils, width), np.complex64)
        counts = np.bincount(cells, minlength=len(block))
        # Pieces that fit the processor's cache transform several times faster.
        step = max(1, _READ_BYTES // (8 * self.plan.source.coils * self.grid.oversampled))
        for start in range(0, len(chosen), step):
            piece = slice(start, start + step)
            readouts = self._readouts(part.rows[chosen[piece]])
            if counts.max() == 1:
                block[cells[piece]] = readouts
            else:
                for cell, readout in zip(cells[piece], readouts, strict=True):
                    block[cell] += readout / np.float32(counts[cell])
        return block.reshape(len(lines), depth, self.plan.source.coils, width)

    def _readouts(self, rows: NDArray[np.intp]) -> ComplexArray:
        """[rows, coils, readout] without oversampling. What was not sampled stays exactly zero."""
        grid, x = self.grid, self.grid.x
        kept, indices = grid.columns(self.raw.heads[rows[0]])
        first, last = sorted((indices[0], indices[-1]))
        data = self.raw.samples(rows)[..., kept][..., :: 1 if indices[0] == first else -1]
        if self.conjugate:
            data = data.conj()
        if len(indices) < grid.oversampled:
            data = np.pad(data, [(0, 0), (0, 0), (first, grid.oversampled - 1 - last)])
        if x.size < grid.oversampled:
            data = to_kspace(resized(to_image(data, 2), x.size, 2), 2)
            frequencies = (np.arange(x.size) - x.size // 2) * grid.oversampled / x.size
            positions = frequencies + grid.oversampled // 2
            data[..., (positions < first - 1) | (positions > last + 1)] = 0
        return to_pixels(data, x, 2) if self.along_readout else data


def resized(array: ComplexArray, size: int, axis: int) -> ComplexArray:
    """Cropped or padded with zeros about the centre."""
    start = array.shape[axis] // 2 - size // 2
    if size <= array.shape[axis]:
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size),)]
    widths = [(0, 0)] * array.ndim
    widths[axis] = (-start, size - array.shape[axis] + start)
    return np.pad(array, widths)


def to_image(kspace: ComplexArray, axis: int) -> ComplexArray:
    shifted = fft.ifftshift(kspace, axis)
    return fft.fftshift(fft.ifft(shifted, axis=axis, norm="ortho", overwrite_x=True), axis)


def to_kspace(image: ComplexArray, axis: int) -> ComplexArray:
    shifted = fft.ifftshift(image, axis)
    return fft.fftshift(fft.fft(shifted, axis=axis, norm="ortho", overwrite_x=True), axis)


def to_pixels(kspace: ComplexArray, along: Axis, axis: int) -> ComplexArray:
    """The image along one axis, at the wanted spacing and extent, and at unchanged brightness."""
    image = resized(to_image(resized(kspace, along.padded, axis), axis), along.pixels, axis)
    return image if along.padded == along.size else image * (along.padded / along.size) ** 0.5


def resampled(image: ComplexArray, along: Axis, axis: int) -> ComplexArray:
    if along.padded == along.size:
        return resized(image, along.pixels, axis)
    return to_pixels(to_kspace(image, axis), along, axis)
