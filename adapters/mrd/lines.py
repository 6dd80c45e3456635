"""Reading planned readouts as the lines that the core takes."""

from dataclasses import dataclass

import numpy as np

from adapters.mrd.plan.grid import Grid, kept_samples
from adapters.mrd.plan.source import Indices, Placed, Source, Volume
from recon_core.physics.fourier import resized, to_image, to_kspace, to_pixels
from recon_core.types import ComplexArray, Mask

_READ_BYTES = 2 << 20


@dataclass(frozen=True)
class LineReader:
    """Turns readouts into lines of the grid. `to_columns` also transforms along the readout."""

    source: Source
    grid: Grid
    conjugate: bool
    to_columns: bool

    @property
    def width(self) -> int:
        return self.grid.x.pixels if self.to_columns else self.grid.x.size

    def read(self, part: Placed, lines: Indices, depth: int) -> ComplexArray:
        """[lines, partitions, coils, readout], each line the mean of its readouts."""
        coils = self.source.coils
        chosen = np.flatnonzero((part.y >= lines[0]) & (part.y <= lines[-1]))
        cells = np.searchsorted(lines, part.y[chosen]) * depth + part.z[chosen]
        block = np.zeros((len(lines) * depth, coils, self.width), np.complex64)
        counts = np.bincount(cells, minlength=len(block))
        # Pieces that fit the processor's cache transform several times faster.
        step = max(1, _READ_BYTES // (8 * coils * self.grid.oversampled))
        with np.errstate(all="ignore"):  # The core refuses what is not finite.
            for start in range(0, len(chosen), step):
                piece = slice(start, start + step)
                readouts = self._readouts(part.rows[chosen[piece]])
                if counts.max() == 1:
                    block[cells[piece]] = readouts
                else:
                    for cell, readout in zip(cells[piece], readouts, strict=True):
                        block[cell] += readout / np.float32(counts[cell])
        return block.reshape(len(lines), depth, coils, self.width)

    def measured(self, row: int) -> Mask:
        """Which points of a line the readouts reach, once their oversampling is removed."""
        size, oversampled = self.grid.x.size, self.grid.oversampled
        _, indices = self.grid.columns(self.source.raw.heads[row])
        positions = (np.arange(size) - size // 2) * oversampled / size + oversampled // 2
        slack = 1 if size < oversampled else 0
        return (positions >= indices.min() - slack) & (positions <= indices.max() + slack)

    def _readouts(self, rows: Indices) -> ComplexArray:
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
            data[..., ~self.measured(rows[0])] = 0
        return to_pixels(data, x.extent, 2) if self.to_columns else data


class SampleReader(LineReader):
    """Off the grid, a line is a readout's kept samples as they are."""

    @property
    def width(self) -> int:
        return self.grid.oversampled

    def _readouts(self, rows: Indices) -> ComplexArray:
        data = self.source.raw.samples(rows)[..., kept_samples(self.source.raw.heads[rows[0]])]
        return data.conj() if self.conjugate else data


@dataclass(frozen=True)
class PackedSlices:
    """The packed lines of 2D images, which are read from the raw data when the core asks."""

    shape: tuple[int, ...]
    volumes: dict[tuple[int, int], Volume]
    lines: LineReader

    def __getitem__(self, image: tuple[int, int]) -> ComplexArray:
        data = self.volumes[image].data
        return self.lines.read(data, np.unique(data.y), 1)[:, 0].swapaxes(0, 1)
