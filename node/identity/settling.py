"""Gives a scan its patient, its study and its frame of reference."""

from dataclasses import replace

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.dicom.uids import derive_uid, is_uid
from adapters.scan import Identity
from node.identity.exam import (
    Link,
    RecordedHeader,
    exam_key,
    identity_from_json,
    identity_to_json,
    patient_key,
    relatives,
)
from node.identity.matching import (
    DoubtError,
    is_one_name,
)
from node.records import deliveries
from node.records.columns import now
from node.records.events import record
from node.records.states import IdentityState
from node.records.tables import Removal, Scan, ScanIdentity, Series


def hold(session: Session, scan: Scan, reason: str, actor: str | None = None) -> None:
    move_identity(identity_row(scan), IdentityState.HELD, reason)
    record(session, scan.id, "identity held", {"reason": reason}, actor)


def settle(
    session: Session,
    scan: Scan,
    identity: Identity,
    source: str,
    actor: str | None = None,
    covers_exam: bool = False,
) -> None:
    """Record whose scan it is. If that is a change, the files of the former identity are withdrawn.

    Raises:
        RefusedError: DICOM cannot carry the identity.
        DoubtError: Its study belongs to another patient.
    """
    check_identity(identity)
    row = identity_row(scan)
    if not is_filed_as(row, identity):
        _file_under(session, scan, identity, actor)
    row.source, row.covers_exam = source, covers_exam
    row.candidates = [
        order for order in row.candidates if order["identity"]["patient_id"] == row.patient_id
    ]
    move_identity(row, IdentityState.SETTLED)
    facts = {"source": source, "study_uid": row.study_uid, "frame_uid": row.frame_uid}
    data = (row.identity or {}) | facts | {"covers_exam": covers_exam}
    record(session, scan.id, "identified", data, actor)


def settled_identity(row: ScanIdentity) -> Identity:
    """The identity for the DICOM files, with the study UID that the exam got."""
    return replace(identity_from_json(row.identity), study_uid=row.study_uid)


def is_filed_as(row: ScanIdentity, identity: Identity) -> bool:
    """The study's start does not count, as its first scan sets that."""
    own = identity_from_json(row.identity)
    return own == replace(identity, study_date=own.study_date, study_time=own.study_time)


def identity_row(scan: Scan) -> ScanIdentity:
    if scan.identity is None:
        raise DoubtError(f"scan {scan.id} is {scan.state}, and its header has not been read")
    return scan.identity


def is_anothers_study(session: Session, study_uid: str, patient_id: str) -> bool:
    """Also while a PACS may still hold that study under a patient who was corrected since."""
    others = ScanIdentity.study_uid == study_uid, ScanIdentity.patient_id != patient_id
    left = select(Removal.id).join(Series).where(Series.study_uid == study_uid)
    left = left.where(Removal.patient_id != patient_id, Removal.confirmed_at.is_(None))
    return bool(_first(session, *others) or session.scalar(left.limit(1)))


def move_identity(row: ScanIdentity, state: IdentityState, reason: str | None = None) -> None:
    row.status, row.reason, row.updated_at = state, reason, now()


def order_of(identity: Identity) -> tuple[str, str]:
    return identity.accession, identity.study_uid


def _file_under(session: Session, scan: Scan, identity: Identity, actor: str | None) -> None:
    row = identity_row(scan)
    header = RecordedHeader.of(row)
    study_uid = identity.study_uid or _made_study_uid(session, row, header, identity)
    if is_anothers_study(session, study_uid, identity.patient_id):
        raise DoubtError("the study UID belongs to another patient ID")
    if row.identity:
        _withdraw(session, scan, actor)
        row.revision += 1

    # Viewers split or mislabel a study whose series disagree on when it began.
    sibling = _first(session, ScanIdentity.study_uid == study_uid)
    start = identity_from_json(sibling.identity) if sibling else identity
    is_fresh = header.arrived.date() == header.day
    arrival_time = header.arrived.time().replace(microsecond=0) if is_fresh else None
    identity = replace(
        identity,
        study_date=start.study_date or header.day,
        study_time=start.study_time or header.protocol.series_time or arrival_time,
    )

    row.frame_uid = _frame_uid(session, scan, header, identity.patient_id, study_uid)
    row.identity, row.patient_key = identity_to_json(identity), patient_key(identity.patient_id)
    row.patient_id = scan.patient_id = identity.patient_id
    row.study_uid = scan.study_uid = study_uid
    scan.patient_name, scan.accession = identity.patient_name, identity.accession


def _made_study_uid(
    session: Session, row: ScanIdentity, header: RecordedHeader, identity: Identity
) -> str:
    """An exam keeps its study past midnight, and whichever way its patient's name is spelt."""
    for link, other in relatives(session, row):
        theirs = identity_from_json(other.identity)
        is_one_patient = theirs.patient_id == identity.patient_id and is_one_name(theirs, identity)
        is_one_study = is_one_patient and order_of(theirs) == order_of(identity)
        if is_one_study and link >= Link.REPOSITIONED:
            return other.study_uid
    return exam_key(row.scan_id, header, identity)


def _withdraw(session: Session, scan: Scan, actor: str | None) -> None:
    """Stop the present files for good, and open a task wherever a PACS may hold them."""
    deliveries.cancel(session, scan)
    former = identity_from_json(identity_row(scan).identity)
    retired = [series for series in scan.series if not series.superseded_at]
    listed = []
    for series in retired:
        series.superseded_at = now()
        for destination in sorted({one.destination for one in series.deliveries if one.attempts}):
            removal = Removal(
                series=series,
                destination=destination,
                patient_id=former.patient_id,
                patient_name=former.patient_name,
                accession=former.accession,
            )
            session.add(removal)
            listed.append({"destination": destination, "series_uid": series.uid})
    if retired:
        record(session, scan.id, "withdrawn", {"remove": listed}, actor)


def _frame_uid(
    session: Session, scan: Scan, header: RecordedHeader, patient_id: str, study: str
) -> str:
    """The scanner's own where the coordinates are its own, so that viewers link its images."""
    own, table = header.protocol.frame_of_reference_uid, header.protocol.table_position_mm
    if not own:
        return derive_uid("frame", study, scan.id)
    table = table if any(table or ()) else None
    derived = derive_uid("frame", study, own, table)
    if (
        table
        or not is_uid(own)
        or _first(session, ScanIdentity.frame_uid == derived)
        or _first(session, ScanIdentity.frame_uid == own, ScanIdentity.patient_id != patient_id)
    ):
        return derived
    return own


def _first(session: Session, *conditions: ColumnElement[bool]) -> ScanIdentity | None:
    return session.scalar(select(ScanIdentity).where(*conditions).limit(1))
