"""What a scan's header said, and which scans form one exam."""

import re
import unicodedata
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from enum import IntEnum

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.dicom.uids import derive_uid
from adapters.scan import Identity, Protocol, Scanner
from node.identity.names import Agreement, compare_names, is_stand_in, words
from node.records.columns import Json
from node.records.tables import Scan, ScanIdentity

MAX_PAUSE = timedelta(hours=1)
"""After a longer pause, somebody else may lie in the scanner under the same details."""
_MAX_DOUBT = timedelta(hours=12)
_CLOCK_ERROR = timedelta(hours=3)
_IDENTITY = TypeAdapter(Identity)


class Link(IntEnum):
    """How sure it is that two scans show one person in one exam."""

    NONE = 0
    DOUBTFUL = 1
    REPOSITIONED = 2  # The exam went on, but somebody was put on the table anew.
    CERTAIN = 3


class RecordedHeader(BaseModel, frozen=True):
    """A scan's header. Times are local.

    Attributes:
        day: The header's date or, without one, the day on which the scan arrived.
    """

    identity: Identity
    scanner: Scanner
    protocol: Protocol
    day: date
    arrived: datetime

    @classmethod
    def of(cls, row: ScanIdentity) -> "RecordedHeader":
        return cls.model_validate(row.header)

    @property
    def patient_id(self) -> str:
        """Empty if the header has only a stand-in for one."""
        return "" if is_stand_in(self.identity.patient_id) else self.identity.patient_id

    @property
    def registration(self) -> str | None:
        """Siemens numbers a measurement as SERIAL_PATIENT_STUDY_COUNTER."""
        siemens = re.fullmatch(r"(\d+_[^_]*_[^_]*)_\d+", self.protocol.measurement_id)
        return siemens[1] if siemens else None

    @property
    def machine(self) -> tuple[str, ...]:
        return self.scanner.vendor, self.scanner.model, self.scanner.serial, self.scanner.station

    @property
    def began(self) -> datetime:
        """When the scan was measured, as nearly as its header and its arrival tell."""
        day = self.protocol.series_date or self.identity.study_date
        clock = self.protocol.series_time or self.identity.study_time
        if not clock:
            is_fresh = day in (None, self.arrived.date())
            return self.arrived if is_fresh else datetime.combine(self.day, time(12))
        began = datetime.combine(day or self.day, clock.replace(tzinfo=None))
        is_yesterdays = not day and began > self.arrived + _CLOCK_ERROR
        return began - timedelta(days=1) if is_yesterdays else began


def register(
    session: Session, scan: Scan, identity: Identity, scanner: Scanner, protocol: Protocol
) -> None:
    """Put a scan in line for identification, unless it has been already."""
    session.flush()
    if scan.identity:
        return
    arrived = scan.received_at.astimezone().replace(tzinfo=None)
    day = identity.study_date or protocol.series_date or arrived.date()
    header = RecordedHeader(
        identity=identity, scanner=scanner, protocol=protocol, day=day, arrived=arrived
    )
    scan.identity = ScanIdentity(
        header=header.model_dump(mode="json"),
        header_key=patient_key(header.patient_id),
        exam_key=exam_key(scan.id, header, replace(identity, patient_id=header.patient_id)),
    )
    session.flush()


def identity_to_json(identity: Identity) -> Json:
    return _IDENTITY.dump_python(identity, mode="json")


def identity_from_json(stored: Json | None) -> Identity:
    return _IDENTITY.validate_python(stored or {})


def patient_key(patient_id: str) -> str:
    """The same for all IDs that a PACS or a reader may take for one."""
    return unicodedata.normalize("NFKC", patient_id).casefold().strip()[:64]


def exam_key(scan_id: str, header: RecordedHeader, identity: Identity) -> str:
    """A UID that the scans of one exam share under this identity, and no scans of two patients.

    A visit is one scanner on one day and, where the scanner numbers them, one registration. With a
    patient ID, an exam is that patient's scans under one study UID, or else under one accession
    number, or else of one visit.

    Without one, only the scanner can show that the patient stayed the same: by one study UID or
    frame of reference within a visit, with no difference in what it says of the patient. Any other
    scan is an exam of its own.
    """
    patient = identity.patient_id, words(identity.patient_name)
    visit = *header.machine, header.day, header.registration
    if identity.patient_id:
        return derive_uid("exam", patient, identity.study_uid or identity.accession or visit)
    session = identity.study_uid or header.protocol.frame_of_reference_uid or scan_id
    details = identity.birth_date, identity.sex, identity.weight_kg, identity.accession
    return derive_uid("exam", patient, visit, session, details)


def relatives(session: Session, row: ScanIdentity) -> list[tuple[Link, ScanIdentity]]:
    """The scans that may be of the same exam, in the order of their last change."""
    header = RecordedHeader.of(row)
    is_near = ScanIdentity.exam_key == row.exam_key
    if row.header_key:
        eve = date.fromordinal(max(header.day.toordinal() - 1, 1))
        is_recent = ScanIdentity.header["day"].as_string() >= eve.isoformat()
        is_assigned = ScanIdentity.source == "operator"
        is_near |= (ScanIdentity.header_key == row.header_key) & (is_recent | is_assigned)
    near = select(ScanIdentity).where(is_near, ScanIdentity.scan_id != row.scan_id)
    others = session.scalars(near.order_by(ScanIdentity.updated_at))
    linked = ((link(header, RecordedHeader.of(other)), other) for other in others)
    return [(strength, other) for strength, other in linked if strength]


def link(one: RecordedHeader, other: RecordedHeader) -> Link:
    """For two headers that name one patient ID or, without one, have one `exam_key`."""
    ours, theirs = one.identity, other.identity
    # A time that does not move on is the study's, and says nothing of a pause.
    pause = abs(one.began - other.began or one.arrived - other.arrived)
    is_namesake = compare_names(ours.patient_name, theirs.patient_name) != Agreement.DIFFERENT
    if pause > MAX_PAUSE:
        is_recent = one.day == other.day or pause <= _MAX_DOUBT
        orders = (ours.accession, theirs.accession), (ours.study_uid, theirs.study_uid)
        is_one_order = any(first and first == second for first, second in orders)
        return Link.DOUBTFUL if is_namesake and (is_recent or is_one_order) else Link.NONE
    if _setting(one) != _setting(other) or not _is_one_name(ours, theirs):
        return Link.DOUBTFUL if is_namesake or one.machine == other.machine else Link.NONE
    frames = {header.protocol.frame_of_reference_uid for header in (one, other)} - {""}
    return Link.REPOSITIONED if len(frames) > 1 and not one.registration else Link.CERTAIN


def _setting(header: RecordedHeader) -> tuple[object, ...]:
    """What stays the same throughout an exam."""
    said = header.identity
    patient = said.patient_id, said.birth_date, said.sex, said.weight_kg
    return header.machine, header.registration, patient, said.accession, said.study_uid


def _is_one_name(one: Identity, other: Identity) -> bool:
    names = one.patient_name, other.patient_name
    return names[0] == names[1] or compare_names(*names) == Agreement.SAME
