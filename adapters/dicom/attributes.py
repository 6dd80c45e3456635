"""The attributes that all images of a series share."""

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

Attributes = dict[str, Any]

MAKER = "BiasRecon"
PRIVATE_GROUP, PRIVATE_CREATOR = 0x0077, "BiasRecon 1"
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
    sequence = [_sequence(protocol.sequence_type)]
    if protocol.inversion_time_ms or any(frame.inversion_time_ms for frame in facts.frames):
        sequence.append("IR")
    lines, partitions = protocol.acceleration or (1, 1)
    echoes = protocol.echo_train_length or 0
    position, part = text.code(protocol.patient_position), text.code(protocol.body_part)
    return {
        "SeriesDate": text.day(protocol.series_date) or None,
        "SeriesTime": text.clock(protocol.series_time) or None,
        "ProtocolName": fit(protocol.name, LONG) or None,
        "SequenceName": fit(protocol.sequence_name, SHORT) or None,
        "ScanningSequence": sequence,
        "SequenceVariant": "NONE",
        "MRAcquisitionType": "3D" if facts.is_3d else "2D",
        "RepetitionTime": decimal(protocol.repetition_time_ms),
        "PixelBandwidth": decimal(protocol.pixel_bandwidth_hz or None) or None,
        "ReceiveCoilName": fit(protocol.coil, SHORT) or None,
        "ParallelReductionFactorInPlane": lines if lines > 1 else None,
        "ParallelReductionFactorOutOfPlane": partitions if partitions > 1 else None,
        "EchoTrainLength": echoes if 0 < echoes < 2**31 else "",
        "SpacingBetweenSlices": decimal(geometry.slice_spacing(facts.frames)) or None,
        "MagneticFieldStrength": decimal(scanner.field_strength_t or None) or None,
        "ImagingFrequency": decimal(scanner.frequency_mhz or None) or None,
        "PatientPosition": position if position in _PATIENT_POSITIONS else "",
        "PositionReferenceIndicator": "",
        "BodyPartExamined": part if part in _UNPAIRED_PARTS | _PAIRED_PARTS else None,
        "Laterality": None if part in _UNPAIRED_PARTS else "",
    }


def _sequence(kind: str) -> str:
    """Spin echo, echo planar, gradient echo, or "research mode" when the header does not say."""
    kind = kind.lower()
    if "spinecho" in kind or kind in ("se", "tse", "fse"):
        return "SE"
    if kind in ("epi", "ep"):
        return "EP"
    return "GR" if kind in ("flash", "ssfp", "truefisp", "gre", "gradientecho") else "RM"


def _origin(facts: SeriesFacts) -> Attributes:
    """The labels that say how, and by what, the image was made."""
    made, scanner = facts.provenance, facts.scanner
    derivation = f"{_maker(facts)} from k-space. Method {made.method}, seed {made.seed}"
    if made.model_sha256:
        derivation += f", weights {made.model_name} with SHA-256 {made.model_sha256}"
    if facts.steps:
        derivation += f". Then: {'; '.join(facts.steps)}"
    node = {"Manufacturer": MAKER, "ManufacturerModelName": MAKER, "SoftwareVersions": _version()}
    site = {
        "InstitutionName": fit(scanner.institution, LONG) or None,
        "StationName": fit(scanner.station, SHORT) or None,
    }
    processing = node | {"ContributionDescription": notice(facts)}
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
        "SeriesDescription": facts.description,
        "DerivationDescription": fit(derivation, PARAGRAPH),
        "ContributingEquipmentSequence": equipment,
    }


def notice(facts: SeriesFacts) -> str:
    return f"{_maker(facts)}. For research use only. Not a cleared medical device."


def _maker(facts: SeriesFacts) -> str:
    return "AI reconstruction" if facts.is_ai else "Conventional reconstruction"


def coded(value: str, meaning: str) -> Dataset:
    """An item that holds one of DICOM's own codes."""
    return dataset_of({"CodeValue": value, "CodingSchemeDesignator": "DCM", "CodeMeaning": meaning})


def _equipment(code: str, meaning: str, attributes: Attributes) -> Dataset:
    return dataset_of(attributes | {"PurposeOfReferenceCodeSequence": [coded(code, meaning)]})


def _pixels(images: ImageSeries) -> Attributes:
    _, rows, columns = images.pixels.shape
    facts = images.facts
    centre, width = facts.window
    values: Attributes = {"WindowCenter": centre, "WindowWidth": width}
    if facts.unit:
        values = {
            "RescaleSlope": decimal(1 / facts.scale),
            "RescaleIntercept": decimal(facts.offset),
            "RescaleType": facts.unit,
            "WindowCenter": decimal(centre / facts.scale + facts.offset),
            "WindowWidth": decimal(width / facts.scale),
        }
    return values | {
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": rows,
        "Columns": columns,
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "BurnedInAnnotation": "NO",
    }


@cache
def _version() -> str:
    return version("biasrecon")
