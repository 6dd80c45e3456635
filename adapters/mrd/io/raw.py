"""One measurement as it is stored: a header and readouts, whatever the kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype
from numpy.typing import NDArray

from adapters.mrd.io import wire
from adapters.mrd.io.wire import Kind
from adapters.mrd.readouts import Heads, Rows
from recon_core.types import ComplexArray

Floats = NDArray[np.float32]
Record = tuple[Floats, Floats]
"""A readout's trajectory and its samples, each as flat floats."""
_BLOCK = 64


class Readouts(Protocol):
    """The headers are in memory. The samples are read, or worked out, when asked for."""

    @property
    def heads(self) -> Heads: ...

    def samples(self, rows: Rows) -> ComplexArray:
        """[rows, channels, samples] of readouts that share one shape."""


@dataclass(frozen=True)
class Amended:
    """Readouts with corrected headers, and with new samples for the rows in `patches`.

    `origins` gives each one's row in `original`, if that differs.
    """

    heads: Heads
    original: Readouts
    patches: dict[int, ComplexArray] = field(default_factory=dict)
    origins: Rows | None = None

    def samples(self, rows: Rows) -> ComplexArray:
        data = self.original.samples(rows if self.origins is None else self.origins[rows])
        for index, row in enumerate(rows.tolist()):
            if row in self.patches:
                data[index] = self.patches[row]
        return data


class RawScan(ABC):
    """A stored header with its `Readouts`.

    Attributes:
        name: What sets it apart from other measurements in the same file.
    """

    xml: bytes
    heads: Heads
    name = "dataset"

    @abstractmethod
    def records(self, rows: Rows) -> Sequence[Record]: ...

    def samples(self, rows: Rows) -> ComplexArray:
        data = np.stack([data for _, data in self.records(rows)])
        return data.view(np.complex64).reshape(
            len(rows), self.heads["active_channels"][rows[0]], -1
        )

    def trajectories(self, rows: Rows) -> Floats:
        """[rows, samples, dimensions] of readouts that share one shape."""
        points = np.stack([points for points, _ in self.records(rows)])
        return points.reshape(len(rows), self.heads["number_of_samples"][rows[0]], -1)

    def messages(self) -> Iterator[tuple[int, bytes]]:
        """The stream from the header to the close, in pieces, each with its count of readouts."""
        yield 0, wire.text_message(Kind.HEADER, self.xml)
        for rows, records in self._blocks():
            parts = [
                part
                for head, (trajectory, data) in zip(self.heads[rows], records, strict=True)
                for part in (Kind.ACQUISITION.id, head.tobytes(), trajectory.data, data.data)
            ]
            yield len(rows), b"".join(parts)
        yield 0, Kind.CLOSE.id

    def save(self, path: Path) -> Path:
        """Writes MRD HDF5 if the name ends in .h5, and otherwise a stream file."""
        if path.suffix != ".h5":
            with path.open("wb") as stream:
                stream.writelines(message for _, message in self.messages())
            return path
        with h5py.File(path, "w") as file:
            group = file.create_group(self.name)
            group.create_dataset("xml", data=[self.xml], dtype=h5py.string_dtype("ascii"))
            table = group.create_dataset(
                "data", self.heads.shape, acquisition_dtype, maxshape=(None,)
            )
            for rows, records in self._blocks():
                block = np.zeros(len(rows), acquisition_dtype)
                block["head"] = self.heads[rows]
                for index, (trajectory, data) in enumerate(records):
                    block["traj"][index], block["data"][index] = trajectory, data
                table[rows[0] : rows[-1] + 1] = block
        return path

    def _blocks(self) -> Iterator[tuple[Rows, Sequence[Record]]]:
        for start in range(0, len(self.heads), _BLOCK):
            rows = np.arange(start, min(start + _BLOCK, len(self.heads)))
            yield rows, self.records(rows)


def record_of(samples: ComplexArray) -> Record:
    """The record of [channels, samples] without a trajectory."""
    flat = np.ascontiguousarray(samples, np.complex64).ravel()
    return np.empty(0, np.float32), flat.view(np.float32)


class MemoryScan(RawScan):
    """A measurement held in memory. `data` is [channels, samples] for each readout."""

    def __init__(self, xml: bytes, heads: Heads, data: Sequence[ComplexArray]) -> None:
        self.xml, self.heads, self.data = xml, heads, data

    def records(self, rows: Rows) -> list[Record]:
        return [record_of(self.data[row]) for row in rows]

    def take(self, rows: Rows | Sequence[int]) -> "MemoryScan":
        """A measurement of these readouts alone, in this order."""
        return MemoryScan(self.xml, self.heads[rows], [self.data[row] for row in rows])
