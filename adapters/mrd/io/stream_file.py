"""A file that holds MRD messages as they cross the wire."""

import os
import weakref
from array import array
from pathlib import Path
from typing import IO

import numpy as np

from adapters.mrd.io import wire
from adapters.mrd.io.raw import RawScan, Record
from adapters.mrd.io.wire import Kind
from adapters.mrd.limits import Limits
from adapters.mrd.readouts import HEAD, Rows
from adapters.scan import IncompleteError, RefusedError
from recon_core.types import ComplexArray


def read_header(stream: IO[bytes], limits: Limits) -> bytes:
    """The XML header, past any configuration before it."""
    while (envelope := wire.read_envelope(stream, limits)).kind is not Kind.HEADER:
        if envelope.kind not in (Kind.CONFIG_FILE, Kind.CONFIG_TEXT, Kind.TEXT):
            raise RefusedError("the stream has no XML header before its data")
        wire.read(stream, envelope.size)
    return wire.text_of(wire.read(stream, envelope.size))


class StreamScan(RawScan):
    def __init__(self, path: Path, limits: Limits) -> None:
        self._file = stream = path.open("rb", buffering=512)
        weakref.finalize(self, stream.close)
        self.xml = read_header(stream, limits)
        heads, bodies = bytearray(), array("q")
        offset = stream.tell()
        while (envelope := wire.read_envelope(stream, limits)).kind is not Kind.CLOSE:
            offset += len(envelope.start)
            if envelope.kind is Kind.ACQUISITION:
                heads += envelope.start[2:]
                bodies.append(offset)
                if len(bodies) > limits.readouts:
                    limits.check("readouts", len(bodies), "the number of readouts")
            elif envelope.kind is Kind.HEADER:
                raise RefusedError(wire.SECOND_HEADER)
            offset = stream.seek(offset + envelope.size)
        if stream.read(1):
            raise RefusedError("more data follows the stream's close message; save one scan a file")
        self.heads = np.frombuffer(heads, HEAD)
        samples = self.heads["number_of_samples"].astype(np.int64)
        self._bodies = np.array(bodies, np.int64)
        self._trajectory_floats = samples * self.heads["trajectory_dimensions"]
        self._data_floats = 2 * samples * self.heads["active_channels"]

    def records(self, rows: Rows) -> list[Record]:
        records = []
        for row in rows:
            split = self._trajectory_floats[row]
            body = np.empty(split + self._data_floats[row], np.float32)
            self._fill(body, self._bodies[row])
            records.append((body[:split], body[split:]))
        return records

    def samples(self, rows: Rows) -> ComplexArray:
        head = self.heads[rows[0]]
        data = np.empty((len(rows), head["active_channels"], head["number_of_samples"]), "c8")
        offsets = self._bodies[rows] + 4 * self._trajectory_floats[rows]
        for target, offset in zip(data, offsets.tolist(), strict=True):
            self._fill(target, offset)
        return data

    def _fill(self, target: np.ndarray, offset: int) -> None:
        if os.preadv(self._file.fileno(), [target.data], offset) < target.nbytes:
            raise IncompleteError("the file was cut short while it was being read")
