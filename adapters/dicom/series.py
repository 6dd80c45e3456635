"""Writes a series as MR Image Storage files."""

import hashlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian

from adapters.dicom.attributes import dataset_of, series_attributes
from adapters.dicom.deidentify import allowed, deidentify, keyed
from adapters.dicom.frames import frame_attributes
from adapters.dicom.images import ImageSeries
from adapters.dicom.text import check_identity
from adapters.dicom.uids import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION, derive_uid
from adapters.scan import Identity


@dataclass(frozen=True)
class WrittenFile:
    uid: str
    name: str
    sha256: str


@dataclass(frozen=True)
class WrittenSeries:
    uid: str
    study_uid: str
    number: int
    description: str
    files: tuple[WrittenFile, ...]


def write_series(
    images: ImageSeries,
    identity: Identity,
    folder: Path,
    *,
    source: str,
    frame_uid: str = "",
    number: int | None = None,
    pseudonym_key: bytes | None = None,
) -> WrittenSeries:
    """Write `folder`/0001.dcm and onwards.

    The series and image UIDs are digests of `source` and of all that the files hold, so different
    files never share a UID.

    Args:
        source: Names the raw data. A missing study or frame of reference UID is derived from it.
        number: The series number, if not the one that the images suggest.
        pseudonym_key: Writes the de-identified copy that belongs to this key.

    Raises:
        RefusedError: DICOM cannot carry one of the identifiers.
    """
    check_identity(identity)
    shared = series_attributes(images, identity)
    shared.StudyInstanceUID = identity.study_uid or derive_uid("study", source, identity.patient_id)
    shared.FrameOfReferenceUID = frame_uid or derive_uid("frame", source, identity.patient_id)
    shared.SeriesNumber = number or images.facts.number
    frames = frame_attributes(images, identity.study_date)
    if pseudonym_key:
        frames = list(map(allowed, frames))
        shared, source = deidentify(shared, images, pseudonym_key), keyed(pseudonym_key, source)

    # pydicom copies what it has read without encoding it again, so the shared part is encoded once.
    template = _encode(shared)
    content = hashlib.sha256(images.pixels.data)
    content.update(template)
    series_uid = derive_uid("series", source, content.hexdigest(), frames)

    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for index, (frame, pixels) in enumerate(zip(frames, images.pixels, strict=True), 1):
        uid, name = derive_uid(series_uid, index), f"{index:04}.dcm"
        place = {"SeriesInstanceUID": series_uid, "SOPInstanceUID": uid, "InstanceNumber": index}
        image = dcmread(BytesIO(template))
        image.update(dataset_of(frame | place))
        image.add_new("PixelData", "OW", pixels.astype("<u2").tobytes())
        data = _encode(image)
        (folder / name).write_bytes(data)
        files.append(WrittenFile(uid, name, hashlib.sha256(data).hexdigest()))
    return WrittenSeries(
        series_uid,
        str(shared.StudyInstanceUID),
        int(shared.SeriesNumber),
        shared.SeriesDescription,
        tuple(files),
    )


def _encode(dataset: Dataset) -> bytes:
    """The DICOM file format, in Explicit VR Little Endian."""
    meta = {
        # pydicom replaces this with the image's UID. A template has none yet.
        "MediaStorageSOPInstanceUID": IMPLEMENTATION_CLASS_UID,
        "TransferSyntaxUID": ExplicitVRLittleEndian,
        "ImplementationClassUID": IMPLEMENTATION_CLASS_UID,
        "ImplementationVersionName": IMPLEMENTATION_VERSION,
    }
    dataset.file_meta = FileMetaDataset(dataset_of(meta))
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
