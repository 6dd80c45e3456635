"""The framing of MRD messages, on a socket or in a stream file."""

import struct
from enum import IntEnum
from typing import IO, NamedTuple

from adapters.mrd.limits import Limits
from adapters.mrd.readouts import COMPRESSED, COMPRESSED_CAUSE, HEAD
from adapters.scan import IncompleteError, RefusedError

SECOND_HEADER = "the stream holds a second header; send one scan at a time"


class Kind(IntEnum):
    CONFIG_FILE = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    QUERY = 6
    RESPONSE = 7
    ACQUISITION = 1008
    IMAGE = 1022
    WAVEFORM = 1026
    ARRAY = 1030

    @property
    def id(self) -> bytes:
        return self.to_bytes(2, "little")


class Envelope(NamedTuple):
    """The start of a message: its id and fixed part, and the size of the body that follows."""

    kind: Kind
    start: bytes
    size: int


class EnvelopeError(RefusedError):
    """A message that cannot be taken. `start` is what was read of it."""

    def __init__(self, cause: str, start: bytes) -> None:
        super().__init__(cause)
        self.start = start


_KINDS = {kind.id: kind for kind in Kind}
_FIXED_SIZES = {
    Kind.CONFIG_FILE: 0,
    Kind.CONFIG_TEXT: 4,
    Kind.HEADER: 4,
    Kind.CLOSE: 0,
    Kind.TEXT: 4,
    Kind.QUERY: 24,
    Kind.RESPONSE: 16,
    Kind.ACQUISITION: HEAD.itemsize,
    Kind.IMAGE: 206,
    Kind.WAVEFORM: 40,
    Kind.ARRAY: 6,
}
# Flags, samples, active channels and trajectory dimensions.
_ACQUISITION = struct.Struct("<2xQ24xH2xH136xH")
_ITEM_SIZES = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 8, 7: 8, 8: 16}
_MAX_DIMENSIONS = 16


def read(stream: IO[bytes], size: int) -> bytes:
    """Exactly `size` bytes of a buffered stream."""
    data = stream.read(size)
    if len(data) < size:
        raise IncompleteError("the stream was cut before its close message")
    return data


def read_envelope(stream: IO[bytes], limits: Limits) -> Envelope:
    """The next message's envelope. The caller reads or skips its body."""
    start = read(stream, 2)
    kind = _KINDS.get(start)
    if kind is None:
        number = int.from_bytes(start, "little")
        raise EnvelopeError(f"not an MRD stream: unknown message id {number}", start)
    start += read(stream, _FIXED_SIZES[kind])
    if kind is Kind.ARRAY:
        dimensions = int.from_bytes(start[-2:], "little")
        if dimensions > _MAX_DIMENSIONS:
            raise EnvelopeError(f"an array has more than {_MAX_DIMENSIONS} dimensions", start)
        start += read(stream, 8 * dimensions)
    try:
        size = _body_size(kind, start[2:])
        if kind is Kind.HEADER:
            limits.check("header_mb", size, "the header's size")
        elif size > limits.message_mb * 1e6:
            limits.check("message_mb", size, "the size of a message")
    except RefusedError as error:
        raise EnvelopeError(str(error), start) from None
    return Envelope(kind, start, size)


def _body_size(kind: Kind, fixed: bytes) -> int:
    match kind:
        case Kind.ACQUISITION:
            flags, samples, channels, dimensions = _ACQUISITION.unpack_from(fixed)
            if flags & COMPRESSED:
                raise RefusedError(COMPRESSED_CAUSE)
            return samples * (4 * dimensions + 8 * channels)
        case Kind.WAVEFORM:
            samples, channels = struct.unpack_from("<HH", fixed, 28)
            return 4 * samples * channels
        case Kind.IMAGE:
            item, x, y, z, channels, meta = struct.unpack("<2xH12x3H12xH162xQ", fixed)
            return meta + _array_size(item, x, y, z, channels)
        case Kind.ARRAY:
            return _array_size(*struct.unpack(f"<H4x{len(fixed) // 8}Q", fixed))
        case Kind.CONFIG_FILE:
            return 1024
        case _:
            return int.from_bytes(fixed[-8:], "little")


def _array_size(item: int, *shape: int) -> int:
    if item not in _ITEM_SIZES:
        raise RefusedError(f"an image or array has the unknown data type {item}")
    size = _ITEM_SIZES[item]
    for length in shape:
        size *= length
    return size


def text_of(body: bytes) -> bytes:
    """A text without the NUL that some clients end it with."""
    return body.partition(b"\0")[0]


def text_message(kind: Kind, text: bytes) -> bytes:
    return kind.id + struct.pack("<I", len(text)) + text


def response_message(query: Envelope, text: bytes) -> bytes:
    correlation = query.start[10:18]
    return Kind.RESPONSE.id + correlation + struct.pack("<Q", len(text)) + text
