"""The research copy of a series: listed attributes only, with keyed pseudonyms and its own UIDs."""

import hmac
import json
from dataclasses import replace

from pydicom import Dataset

from adapters.dicom.attributes import MAKER, PRIVATE_GROUP, Attributes, dataset_of
from adapters.dicom.images import ImageSeries
from adapters.dicom.uids import derive_uid

# Numbers, fixed codes and text that the node wrote itself. Nothing here was typed at a scanner.
ALLOWED = (
    *("SpecificCharacterSet", "SOPClassUID", "Modality", "ImageType", "SeriesNumber"),
    *("Manufacturer", "ManufacturerModelName", "SoftwareVersions", "DerivationDescription"),
    *("ImageComments", "ScanningSequence", "SequenceVariant", "MRAcquisitionType"),
    *("RepetitionTime", "InversionTime", "FlipAngle", "EchoTrainLength", "SpacingBetweenSlices"),
    *("InPlanePhaseEncodingDirection", "MagneticFieldStrength", "PatientPosition", "Laterality"),
    *("BodyPartExamined", "SamplesPerPixel", "PhotometricInterpretation", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "WindowCenter"),
    *("WindowWidth", "BurnedInAnnotation", "RescaleSlope", "RescaleIntercept", "RescaleType"),
    *("PixelBandwidth", "ParallelReductionFactorInPlane", "ParallelReductionFactorOutOfPlane"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"),
    *("SliceLocation", "AcquisitionMatrix", "EchoTime", "EchoNumbers", "AcquisitionNumber"),
    *("ScanOptions", "TriggerTime", "TemporalPositionIdentifier", "NumberOfTemporalPositions"),
    *("TemporalResolution", "DiffusionBValue", "DiffusionDirectionality"),
    *("DiffusionGradientOrientation", "ComplexImageComponent"),
)
EMPTIED = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PositionReferenceIndicator"),
)


def deidentify(shared: Dataset, images: ImageSeries, key: bytes) -> Dataset:
    """Rebuild the attributes that a series shares. One key gives one patient one pseudonym."""
    pseudonym = "BR" + keyed(key, shared.get("IssuerOfPatientID"), shared.PatientID)[:20].upper()
    unnamed = replace(images.facts.protocol, name="", description="")
    dataset = dataset_of(
        {keyword: shared[keyword].value for keyword in ALLOWED if keyword in shared}
        | dict.fromkeys(EMPTIED, "")
        | {
            "PatientID": pseudonym,
            "PatientName": f"{pseudonym}^",
            "StudyInstanceUID": derive_uid(keyed(key, shared.StudyInstanceUID)),
            "FrameOfReferenceUID": derive_uid(keyed(key, shared.FrameOfReferenceUID)),
            "SeriesDescription": images.facts.model_copy(update={"protocol": unnamed}).description,
            "ContributingEquipmentSequence": shared.ContributingEquipmentSequence[:1],
            "PatientIdentityRemoved": "YES",
            "DeidentificationMethod": f"{MAKER} allow-list, keyed pseudonym, no dates",
            "LongitudinalTemporalInformationModified": "REMOVED",
        }
    )
    dataset.update(shared.group_dataset(PRIVATE_GROUP))
    return dataset


def allowed(frame: Attributes) -> Attributes:
    """What may stay of one image's own attributes."""
    return {keyword: value for keyword, value in frame.items() if keyword in ALLOWED}


def keyed(key: bytes, *parts: str | None) -> str:
    """A digest that nobody can recompute from a guess at the parts without the key."""
    return hmac.new(key, json.dumps(parts).encode(), "sha256").hexdigest()
