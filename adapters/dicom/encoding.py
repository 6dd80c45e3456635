"""DICOM files put together from encoded elements, so that what images share is encoded once."""

from functools import lru_cache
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


def encode_dataset(dataset: Dataset) -> Elements:
    return {int(element.tag): _encode(element) for element in dataset}


def encode_attributes(attributes: dict[str, Any]) -> Elements:
    """Encode by keyword. A list of values is a tuple, and None leaves an attribute out."""
    return dict(_attribute(key, value) for key, value in attributes.items() if value is not None)


def encode_file(uid: str, elements: Elements, pixels: bytes) -> bytes:
    """One MR image in the DICOM file format, in Explicit VR Little Endian."""
    meta = {
        "FileMetaInformationVersion": b"\0\1",
        "MediaStorageSOPClassUID": MRImageStorage,
        "MediaStorageSOPInstanceUID": uid,
        "TransferSyntaxUID": ExplicitVRLittleEndian,
        "ImplementationClassUID": IMPLEMENTATION_CLASS_UID,
        "ImplementationVersionName": IMPLEMENTATION_VERSION,
    }
    header = encode_attributes(meta)
    length = sum(map(len, header.values()))
    header |= encode_attributes({"FileMetaInformationGroupLength": length, "SOPInstanceUID": uid})
    ordered = (encoded for _, encoded in sorted((elements | header).items()))
    return b"".join([_PREAMBLE, *ordered, _encode(DataElement("PixelData", "OW", pixels))])


def dataset_bytes(file: bytes) -> bytes:
    """What follows the file meta information in a file that `encode_file` made."""
    meta = len(_PREAMBLE) + 12
    return file[meta + int.from_bytes(file[meta - 4 : meta], "little") :]


def encode_command(attributes: dict[str, Any]) -> bytes:
    """A DIMSE command, which is always in Implicit VR."""
    elements = sorted(_attribute(key, value, True) for key, value in attributes.items())
    body = b"".join(encoded for _, encoded in elements)
    return _attribute("CommandGroupLength", len(body), True)[1] + body


@lru_cache(maxsize=256)
def _attribute(keyword: str, value: Any, implicit: bool = False) -> tuple[int, bytes]:
    tag = Tag(keyword)
    values = list(value) if isinstance(value, tuple) else value
    return int(tag), _encode(DataElement(tag, dictionary_VR(tag), values), implicit)


def _encode(element: DataElement, implicit: bool = False) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, implicit
    write_data_element(buffer, element, "ISO_IR 192")
    return buffer.getvalue()
