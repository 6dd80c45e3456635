"""Gives a scan its patient, its study and its frame of reference."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.dicom.uids import derive_uid, is_uid
from adapters.scan import Identity, RefusedError
from node.identity.exam import Header, exam_key, identity_from_json, identity_to_json
from node.identity.matching import DoubtError, from_header, from_orders
from node.identity.names import name_parts
from node.records.columns import now
from node.records.events import record
from node.records.tables import Scan, ScanIdentity


def decide(session: Session, scan: Scan, orders: Sequence[Identity] | None) -> None:
    """Settle or hold a scan's identity, by its orders or, given None, by its header alone."""
    row = identity_row(scan)
    header = Header.of(row).identity
    try:
        by_header = orders is None or not header.patient_id
        identity = from_header(header) if by_header else from_orders(header, orders or ())
        check_known_patient(session, identity, {scan.id})
        settle(session, scan, identity, "header" if by_header else "worklist")
    except (DoubtError, RefusedError) as doubt:
        row.status, row.updated_at = "held", now()
        row.reason = f"{doubt}; name the patient with `biasrecon scan assign {scan.id}`"
        record(session, scan.id, "identity held", {"reason": str(doubt)})


def check_known_patient(session: Session, identity: Identity, ignore: Collection[str]) -> None:
    """Doubt a patient ID that was last used with another name or birth date."""
    same_id = ScanIdentity.patient_id == identity.patient_id, ScanIdentity.scan_id.not_in(ignore)
    rows = session.scalars(select(ScanIdentity).where(*same_id).order_by(ScanIdentity.updated_at))
    known = [(row.scan_id, identity_from_json(row.identity)) for row in rows]
    for scan_id, other in known[-1:]:
        if name_parts(other.patient_name) != name_parts(identity.patient_name):
            raise DoubtError(f"the patient ID is known with another name, from scan {scan_id}")
    for scan_id, other in [pair for pair in known if pair[1].birth_date][-1:]:
        if identity.birth_date not in (None, other.birth_date):
            raise DoubtError(
                f"the patient ID is known with another birth date, from scan {scan_id}"
            )


def settle(
    session: Session, scan: Scan, identity: Identity, source: str, actor: str | None = None
) -> None:
    """Record whose scan it is.

    Raises:
        RefusedError: DICOM cannot carry the identity.
        DoubtError: Its study belongs to another patient.
    """
    check_identity(identity)
    row = identity_row(scan)
    header = Header.of(row)
    exam = exam_key(scan.id, identity, header.scanner, header.protocol, header.day)
    study_uid = identity.study_uid or exam
    if is_anothers_study(session, study_uid, identity.patient_id):
        raise DoubtError("the study UID belongs to another patient ID")

    # Viewers split or mislabel a study whose series disagree on when it began.
    sibling = _first(session, ScanIdentity.study_uid == study_uid)
    start = identity_from_json(sibling.identity) if sibling else identity
    arrival = scan.received_at.astimezone()
    arrival_time = arrival.time().replace(microsecond=0) if arrival.date() == header.day else None
    identity = replace(
        identity,
        study_date=start.study_date or header.day,
        study_time=start.study_time or header.protocol.series_time or arrival_time,
    )

    row.frame_uid = _frame_uid(session, scan, header, identity.patient_id, study_uid)
    row.revision += row.identity is not None
    row.identity, row.source, row.candidates = identity_to_json(identity), source, []
    row.status, row.reason, row.updated_at = "settled", None, now()
    row.patient_id = scan.patient_id = identity.patient_id
    row.study_uid = scan.study_uid = study_uid
    scan.patient_name, scan.accession = identity.patient_name, identity.accession
    facts = {"source": source, "study_uid": study_uid, "frame_uid": row.frame_uid}
    record(session, scan.id, "identified", row.identity | facts, actor)


def settled_identity(row: ScanIdentity) -> Identity:
    """The identity for the DICOM files, with the study UID that the exam got."""
    return replace(identity_from_json(row.identity), study_uid=row.study_uid)


def is_anothers_study(session: Session, study_uid: str, patient_id: str) -> bool:
    others = ScanIdentity.study_uid == study_uid, ScanIdentity.patient_id != patient_id
    return bool(_first(session, *others))


def identity_row(scan: Scan) -> ScanIdentity:
    if scan.identity is None:
        raise DoubtError(f"scan {scan.id} is {scan.state}, and its header has not been read")
    return scan.identity


def _frame_uid(session: Session, scan: Scan, header: Header, patient_id: str, study: str) -> str:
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
