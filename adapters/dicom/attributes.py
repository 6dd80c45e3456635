"""The attributes of an MR image: those that a series shares, and those of one frame."""

import json
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any

from pydicom import Dataset
from pydicom.uid import MRImageStorage

from adapters.dicom import geometry, text
from adapters.dicom.images import ImageSeries, SeriesFacts
from adapters.dicom.text import LONG, PARAGRAPH, SHORT, decimal, fit
from adapters.scan import Identity
from recon_core.types import Frame

Attributes = dict[str, Any]

MAKER = "BiasRecon"
PRIVATE_GROUP, PRIVATE_CREATOR = 0x0077, "BiasRecon 1"
_RESEARCH_USE = "For research use only. Not a cleared medical device."
_NO_ORIENTATION = "The raw data gave no orientation: left, right, head and foot are unknown."
_PATIENT_POSITIONS = {"HFP", "HFS", "HFDR", "HFDL", "FFP", "FFS", "FFDR", "FFDL"}
# Laterality must be absent for these, and present, if empty, for a paired or unknown part.
_UNPAIRED_PARTS = {
    *("ABDOMEN", "ABDOMENPELVIS", "AORTA", "BLADDER", "BRAIN", "CERVIX", "CHEST", "COCCYX"),
    *("COLON", "CSPINE", "CTSPINE", "FACE", "HEAD", "HEADNECK", "HEART", "JAW", "LIVER", "LSPINE"),
    *("LSSPINE", "NECK", "PANCREAS", "PELVIS", "PROSTATE", "RECTUM", "SKULL", "SPINE", "SPLEEN"),
    *("SSPINE", "TLSPINE", "TSPINE", "UTERUS", "WHOLEBODY"),
}
_PAIRED_PARTS = {
    *("ANKLE", "ARM", "BREAST", "CALF", "ELBOW", "EXTREMITY", "EYE", "FINGER", "FOOT", "HAND"),
    *("HIP", "KIDNEY", "KNEE", "LEG", "ORBIT", "SHOULDER", "THIGH", "WRIST"),
}


def dataset_of(attributes: Attributes) -> Dataset:
    """A dataset from keywords. None leaves an attribute out, and "" writes it empty."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def series_attributes(images: ImageSeries, identity: Identity) -> Dataset:
    """What all images share, except the series' UIDs and number."""
    facts = images.facts
    dataset = dataset_of(
        {"SpecificCharacterSet": "ISO_IR 192", "SOPClassUID": MRImageStorage, "Modality": "MR"}
        | _patient_and_study(identity)
        | _acquisition(facts)
        | _origin(facts)
        | _pixels(images)
    )
    block = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True)
    numbers = facts.model_dump(include={"noise_level", "delta", "gamma", "scale"})
    block.add_new(0x01, "UT", json.dumps(asdict(facts.provenance) | numbers))
    return dataset


def frame_attributes(images: ImageSeries, frame: Frame) -> Attributes:
    """Where and when one image was measured."""
    plane = frame.geometry
    corner = geometry.first_pixel(plane, *images.pixels.shape[1:])
    gated = frame.trigger_time_ms is not None
    return {
        "ImagePositionPatient": [decimal(round(x, 5)) for x in corner.tolist()],
        "ImageOrientationPatient": list(map(decimal, plane.read_dir + plane.phase_dir)),
        "PixelSpacing": list(map(decimal, plane.spacing)),
        "SliceThickness": decimal(plane.thickness or None),
        "SliceLocation": decimal(round(geometry.slice_location(plane), 5)),
        "EchoTime": decimal(frame.echo_time_ms),
        "EchoNumbers": frame.echo + 1,
        "AcquisitionNumber": frame.repetition + 1,
        "ScanOptions": "CG" if gated else "",
        "TriggerTime": decimal(frame.trigger_time_ms) if gated else None,
    }


def _patient_and_study(identity: Identity) -> Attributes:
    physician, sex = identity.referring_physician, identity.sex.upper()
    return {
        "PatientID": identity.patient_id,
        "PatientName": identity.patient_name,
        "IssuerOfPatientID": identity.issuer or None,
        "PatientBirthDate": text.day(identity.birth_date),
        "PatientSex": sex if sex in ("M", "F", "O") else "",
        "PatientWeight": decimal(identity.weight_kg or None) or None,
        "PatientSize": decimal(identity.height_m or None) or None,
        "AccessionNumber": identity.accession,
        "StudyID": identity.study_id,
        "StudyDate": text.day(identity.study_date),
        "StudyTime": text.clock(identity.study_time),
        "StudyDescription": fit(identity.study_description, LONG) or None,
        "ReferringPhysicianName": "" if text.name_problem(physician) else physician,
    }


def _acquisition(facts: SeriesFacts) -> Attributes:
    protocol, scanner = facts.protocol, facts.scanner
    inversion_time = decimal(protocol.inversion_time_ms or None) or None
    echoes = protocol.echo_train_length or 0
    position, part = text.code(protocol.patient_position), text.code(protocol.body_part)
    return {
        "SeriesDate": text.day(protocol.series_date) or None,
        "SeriesTime": text.clock(protocol.series_time) or None,
        "ProtocolName": fit(protocol.name, LONG) or None,
        "SequenceName": fit(protocol.sequence_name, SHORT) or None,
        "ScanningSequence": [_sequence(protocol.sequence_type), *["IR"] * bool(inversion_time)],
        "SequenceVariant": "NONE",
        "MRAcquisitionType": "3D" if facts.is_3d else "2D",
        "RepetitionTime": decimal(protocol.repetition_time_ms),
        "InversionTime": inversion_time,
        "FlipAngle": decimal(protocol.flip_angle_deg or None) or None,
        "EchoTrainLength": echoes if 0 < echoes < 2**31 else "",
        "InPlanePhaseEncodingDirection": "COL",
        "SpacingBetweenSlices": decimal(geometry.slice_spacing(facts.frames)) or None,
        "MagneticFieldStrength": decimal(scanner.field_strength_t or None) or None,
        "ImagingFrequency": decimal(scanner.frequency_mhz or None) or None,
        "PatientPosition": position if position in _PATIENT_POSITIONS else "",
        "PositionReferenceIndicator": "",
        "BodyPartExamined": part if part in _UNPAIRED_PARTS | _PAIRED_PARTS else None,
        "Laterality": None if part in _UNPAIRED_PARTS else "",
    }


def _sequence(kind: str) -> str:
    """Spin echo, gradient echo, or "research mode" when the header does not say."""
    kind = kind.lower()
    if "spinecho" in kind or kind in ("se", "tse", "fse"):
        return "SE"
    return "GR" if kind in ("flash", "ssfp", "truefisp", "gre", "gradientecho") else "RM"


def _origin(facts: SeriesFacts) -> Attributes:
    """The labels that say how, and by what, the image was made."""
    made, scanner = facts.provenance, facts.scanner
    kind = "AI reconstruction" if facts.is_ai else "Conventional reconstruction"
    derivation = f"{kind} from k-space. Method {made.method}, seed {made.seed}"
    if made.model_sha256:
        derivation += f", weights {made.model_name} with SHA-256 {made.model_sha256}"
    comments = f"{kind}. {_RESEARCH_USE}" + ("" if facts.has_orientation else f" {_NO_ORIENTATION}")
    node = {"Manufacturer": MAKER, "ManufacturerModelName": MAKER, "SoftwareVersions": _version()}
    site = {
        "InstitutionName": fit(scanner.institution, LONG) or None,
        "StationName": fit(scanner.station, SHORT) or None,
    }
    processing = node | {"ContributionDescription": f"{kind}. {_RESEARCH_USE}"}
    equipment = [_equipment("109102", "Processing Equipment", processing)]
    if vendor := fit(scanner.vendor, LONG):
        acquiring = site | {
            "Manufacturer": vendor,
            "ManufacturerModelName": fit(scanner.model, LONG) or None,
            "DeviceSerialNumber": fit(scanner.serial, LONG) or None,
        }
        equipment.append(_equipment("109101", "Acquisition Equipment", acquiring))
    return {
        **node,
        **site,
        "ImageType": ["ORIGINAL", "PRIMARY", "OTHER", *["AI_RECON"] * facts.is_ai],
        "SeriesDescription": facts.description,
        "DerivationDescription": fit(derivation, PARAGRAPH),
        "ImageComments": comments,
        "ContributingEquipmentSequence": equipment,
    }


def coded(value: str, meaning: str) -> Dataset:
    """An item that holds one of DICOM's own codes."""
    return dataset_of({"CodeValue": value, "CodingSchemeDesignator": "DCM", "CodeMeaning": meaning})


def _equipment(code: str, meaning: str, attributes: Attributes) -> Dataset:
    return dataset_of(attributes | {"PurposeOfReferenceCodeSequence": [coded(code, meaning)]})


def _pixels(images: ImageSeries) -> Attributes:
    _, rows, columns = images.pixels.shape
    centre, width = images.facts.window
    return {
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": rows,
        "Columns": columns,
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "WindowCenter": centre,
        "WindowWidth": width,
        "BurnedInAnnotation": "NO",
    }


@cache
def _version() -> str:
    return version("biasrecon")
