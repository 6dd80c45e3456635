"""Writing an XML header."""

from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import NDArray

from adapters.scan import Identity, Protocol, Scanner

NAMESPACE = "http://www.ismrm.org/ISMRMRD"
Tree = Mapping[str, Any]


def header_xml(tree: Tree) -> bytes:
    """A mapping nests, a list repeats its element, and what is empty is left out."""
    root = Element("ismrmrdHeader", xmlns=NAMESPACE)
    _append(root, tree)
    return tostring(root, "utf-8", xml_declaration=True)


def _append(parent: Element, tree: Tree) -> None:
    for tag, values in tree.items():
        for value in values if isinstance(values, list) else [values]:
            child = SubElement(parent, tag)
            if isinstance(value, Mapping):
                _append(child, value)
            elif value is not None:
                child.text = str(value)
            if not child.text and not len(child):
                parent.remove(child)


def limit(minimum: int, maximum: int, center: int) -> Tree:
    return {"minimum": minimum, "maximum": maximum, "center": center}


def sections(identity: Identity, scanner: Scanner, protocol: Protocol, encoding: Tree) -> Tree:
    """A whole header, in the schema's order."""
    table = protocol.table_position_mm
    return {
        "subjectInformation": {
            "patientName": identity.patient_name,
            "patientWeight_kg": identity.weight_kg,
            "patientHeight_m": identity.height_m,
            "patientID": identity.patient_id,
            "patientBirthdate": identity.birth_date,
            "patientGender": identity.sex,
        },
        "studyInformation": {
            "studyDate": identity.study_date,
            "studyTime": identity.study_time,
            "studyID": identity.study_id,
            "accessionNumber": identity.accession,
            "referringPhysicianName": identity.referring_physician,
            "studyDescription": identity.study_description,
            "studyInstanceUID": identity.study_uid,
            "bodyPartExamined": protocol.body_part,
        },
        "measurementInformation": {
            "measurementID": protocol.measurement_id,
            "seriesDate": protocol.series_date,
            "seriesTime": protocol.series_time,
            "patientPosition": protocol.patient_position or "HFS",
            "relativeTablePosition": dict(zip("xyz", table, strict=True)) if table else None,
            "initialSeriesNumber": protocol.series_number,
            "protocolName": protocol.name,
            "sequenceName": protocol.sequence_name,
            "seriesDescription": protocol.description,
            "frameOfReferenceUID": protocol.frame_of_reference_uid,
        },
        "acquisitionSystemInformation": {
            "systemVendor": scanner.vendor,
            "systemModel": scanner.model,
            "systemFieldStrength_T": scanner.field_strength_t,
            "institutionName": scanner.institution,
            "stationName": scanner.station,
            "deviceSerialNumber": scanner.serial,
        },
        "experimentalConditions": {
            "H1resonanceFrequency_Hz": round((scanner.frequency_mhz or 0) * 1e6)
        },
        "encoding": {**encoding, "echoTrainLength": protocol.echo_train_length},
        "sequenceParameters": {
            "TR": protocol.repetition_time_ms,
            "TI": protocol.inversion_time_ms,
            "flipAngle_deg": protocol.flip_angle_deg,
            "sequence_type": protocol.sequence_type,
        },
    }


def acceleration_of(sampled: NDArray[np.bool_]) -> int:
    """The factor that a header should state for the lines `sampled` [slices, lines]."""
    lines = np.flatnonzero(sampled[0])
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    if len(runs) == 1:
        return 1
    outer = np.setdiff1d(lines, max(runs, key=len))
    step = int(np.gcd.reduce(np.diff(outer)))
    if step > 1 and sampled[0, outer[0] % step :: step].mean() > 0.7:
        return step
    return int(np.ceil(sampled.shape[1] / sampled.sum(1).min()))
