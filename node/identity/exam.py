"""What a scan's header said, and which scans form one exam."""

import re
from datetime import date

from pydantic import BaseModel, TypeAdapter
from sqlalchemy.orm import Session

from adapters.dicom.uids import derive_uid
from adapters.scan import Identity, Protocol, Scanner
from node.identity.names import name_parts
from node.records.columns import Json
from node.records.tables import Scan, ScanIdentity

_IDENTITY = TypeAdapter(Identity)


class Header(BaseModel, frozen=True):
    """`day` is the header's date or, without one, the local day on which the scan arrived."""

    identity: Identity
    scanner: Scanner
    protocol: Protocol
    day: date

    @classmethod
    def of(cls, row: ScanIdentity) -> "Header":
        return cls.model_validate(row.header)


def register(
    session: Session, scan: Scan, identity: Identity, scanner: Scanner, protocol: Protocol
) -> None:
    """Put a scan in line for identification, unless it has been already."""
    session.flush()
    if scan.identity:
        return
    day = identity.study_date or protocol.series_date or scan.received_at.astimezone().date()
    header = Header(identity=identity, scanner=scanner, protocol=protocol, day=day)
    scan.identity = ScanIdentity(
        status="pending",
        header=header.model_dump(mode="json"),
        exam_key=exam_key(scan.id, identity, scanner, protocol, day),
    )
    session.flush()


def identity_to_json(identity: Identity) -> Json:
    return _IDENTITY.dump_python(identity, mode="json")


def identity_from_json(stored: Json | None) -> Identity:
    return _IDENTITY.validate_python(stored or {})


def exam_key(
    scan_id: str, identity: Identity, scanner: Scanner, protocol: Protocol, day: date
) -> str:
    """A UID that the scans of one exam share, and no scans of two patients.

    A visit is one scanner on one day and, where the scanner numbers them, one registration. With a
    patient ID, an exam is that patient's scans under one study UID, or else under one accession
    number, or else of one visit.

    Without one, only the scanner can show that the patient stayed the same: by one study UID or
    frame of reference within a visit, with no difference in what it says of the patient. Any other
    scan is an exam of its own.
    """
    patient = identity.patient_id, name_parts(identity.patient_name)
    # Siemens numbers a measurement as SERIAL_PATIENT_STUDY_COUNTER, and gives it no date.
    siemens = re.fullmatch(r"(\d+_[^_]*_[^_]*)_\d+", protocol.measurement_id)
    registration = siemens and siemens[1]
    visit = scanner.vendor, scanner.model, scanner.serial, scanner.station, day, registration
    if identity.patient_id:
        return derive_uid("exam", patient, identity.study_uid or identity.accession or visit)
    session = identity.study_uid or protocol.frame_of_reference_uid or scan_id
    details = identity.birth_date, identity.sex, identity.weight_kg, identity.accession
    return derive_uid("exam", patient, visit, session, details)
