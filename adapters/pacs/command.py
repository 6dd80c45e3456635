"""DIMSE command sets (PS3.7). Going through pydicom would cost more than sending the image."""

import struct
from dataclasses import dataclass

from pydicom.datadict import tag_for_keyword

C_STORE, C_FIND, N_EVENT_REPORT, N_ACTION = 0x0001, 0x0020, 0x0100, 0x0130
RESPONSE = 0x8000
_NO_DATASET = 0x0101
_ELEMENT = struct.Struct("<HHI")


@dataclass(frozen=True)
class Command:
    """A received command. A response has the id of its request, and a request has status 0."""

    is_response: bool
    message_id: int
    has_dataset: bool
    status: int
    comment: str


def encode_command(has_dataset: bool, **fields: int | str) -> bytes:
    """A command from the keywords of its numbers and UIDs."""
    fields["CommandDataSetType"] = 1 if has_dataset else _NO_DATASET
    body = b""
    for tag, value in sorted((_tag(keyword), value) for keyword, value in fields.items()):
        data = value.encode() if isinstance(value, str) else value.to_bytes(2, "little")
        data += b"\0" * (len(data) % 2)
        body += _ELEMENT.pack(0, tag, len(data)) + data
    return _ELEMENT.pack(0, 0, 4) + len(body).to_bytes(4, "little") + body


def decode_command(data: bytes) -> Command:
    """Raises KeyError or struct.error if it is malformed."""
    values, start = {}, 0
    while start < len(data):
        group, element, length = _ELEMENT.unpack_from(data, start)
        start += _ELEMENT.size + length
        values[group << 16 | element] = data[start - length : start]

    def number(keyword: str) -> int:
        return struct.unpack("<H", values[_tag(keyword)])[0]

    is_response = bool(number("CommandField") & RESPONSE)
    return Command(
        is_response,
        number("MessageIDBeingRespondedTo" if is_response else "MessageID"),
        number("CommandDataSetType") != _NO_DATASET,
        number("Status") if is_response else 0,
        values.get(_tag("ErrorComment"), b"").decode(errors="replace").strip("\0 "),
    )


def _tag(keyword: str) -> int:
    tag = tag_for_keyword(keyword)
    assert tag is not None
    return tag
