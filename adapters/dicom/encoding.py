"""DICOM files put together from encoded elements, so that what images share is encoded once."""

import struct
from functools import cache
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from adapters.dicom.uids import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION

Elements = dict[int, bytes]

_PREAMBLE = bytes(128) + b"DICM"
_GROUP_LENGTH = b"\2\0\0\0UL\4\0"
_META_VERSION = b"\2\0\1\0OB\0\0\2\0\0\0\0\1"
_PIXEL_DATA = b"\xe0\x7f\x10\0OW\0\0"


def encode_dataset(dataset: Dataset) -> Elements:
    return {int(element.tag): _encode(element) for element in dataset}


def encode_strings(attributes: dict[str, Any]) -> Elements:
    """Encode UIDs, codes and number strings by keyword, many times faster than a dataset.

    A list of values is a tuple, and None leaves an attribute out.
    """
    elements = {}
    for keyword, value in attributes.items():
        if value is not None:
            tag, vr = _definition(keyword)
            data = ("\\".join(value) if isinstance(value, tuple) else str(value)).encode("ascii")
            data += (b"\0" if vr == b"UI" else b" ") * (len(data) % 2)
            elements[tag] = struct.pack("<HH2sH", tag >> 16, tag & 0xFFFF, vr, len(data)) + data
    return elements


def encode_file(uid: str, elements: Elements, pixels: bytes) -> bytes:
    """One MR image in the DICOM file format, in Explicit VR Little Endian."""
    fields = {
        "MediaStorageSOPClassUID": MRImageStorage,
        "MediaStorageSOPInstanceUID": uid,
        "TransferSyntaxUID": ExplicitVRLittleEndian,
        "ImplementationClassUID": IMPLEMENTATION_CLASS_UID,
        "ImplementationVersionName": IMPLEMENTATION_VERSION,
    }
    meta = _META_VERSION + b"".join(encode_strings(fields).values())
    ordered = sorted((elements | encode_strings({"SOPInstanceUID": uid})).items())
    return b"".join(
        [
            *(_PREAMBLE, _GROUP_LENGTH, struct.pack("<I", len(meta)), meta),
            *(encoded for _, encoded in ordered),
            *(_PIXEL_DATA, struct.pack("<I", len(pixels)), pixels),
        ]
    )


def dataset_bytes(file: bytes) -> memoryview:
    """What follows the file meta information in a file that `encode_file` made."""
    start = len(_PREAMBLE + _GROUP_LENGTH)
    [length] = struct.unpack_from("<I", file, start)
    return memoryview(file)[start + 4 + length :]


@cache
def _definition(keyword: str) -> tuple[int, bytes]:
    return int(Tag(keyword)), dictionary_VR(keyword).encode()


def _encode(element: DataElement) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_data_element(buffer, element, "ISO_IR 192")
    return buffer.getvalue()
