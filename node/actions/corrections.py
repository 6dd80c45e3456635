"""An operator names or corrects the patient of a scan, or of a whole exam."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.dicom.uids import is_uid
from adapters.scan import Identity
from node.gate import can_release, release
from node.identity.exam import Header, identity_from_json
from node.identity.matching import DoubtError, from_header
from node.identity.settling import check_known_patient, identity_row, is_anothers_study, settle
from node.records.deliveries import withdraw
from node.records.states import State
from node.records.tables import Delivery, Scan, ScanIdentity
from node.settings.file import Settings


def exam_mates(session: Session, scan: Scan) -> list[Scan]:
    """The exam's other scans that wait for a patient, or that have the same one as `scan`."""
    row = identity_row(scan)
    mates = select(Scan).join(ScanIdentity).order_by(Scan.received_at)
    mates = mates.where(ScanIdentity.exam_key == row.exam_key, Scan.id != scan.id)
    mates = mates.where(ScanIdentity.patient_id.in_(["", row.patient_id]))
    return list(session.scalars(mates.where(Scan.state != State.CANCELLED)))


def typed_identity(session: Session, scan: Scan, typed: dict[str, Any]) -> Identity:
    """Typed fields, completed by what is known of the scan, unless that was of somebody else."""
    row, patient_id = identity_row(scan), typed["patient_id"]
    header = Header.of(row).identity
    if row.patient_id == patient_id:
        known = identity_from_json(row.identity)
    elif header.patient_id == patient_id:
        known = header
    elif header.patient_id:
        known = Identity(study_date=header.study_date, study_time=header.study_time)
    else:
        known = replace(header, patient_name="", birth_date=None, sex="", issuer="")
    if (
        typed.get("accession", known.accession) != known.accession
        or not is_uid(known.study_uid)
        or is_anothers_study(session, known.study_uid, patient_id)
    ):
        known = replace(known, study_uid="")
    return replace(known, **typed)


def assign(
    session: Session,
    settings: Settings,
    scans: Sequence[Scan],
    identity: Identity,
    actor: str,
    override: bool = False,
) -> list[Delivery]:
    """Give `scans` this identity, and send them on.

    Args:
        override: Accept a known patient ID with another name or birth date.

    Returns:
        The deliveries under the former identity that a PACS may hold.
    """
    check_identity(from_header(identity))
    try:
        if not override:
            check_known_patient(session, identity, {scan.id for scan in scans})
    except DoubtError as doubt:
        raise DoubtError(f"{doubt}; if these details are the right ones, add --override") from None
    stale = []
    for scan in scans:
        row = identity_row(scan)
        former = identity_from_json(row.identity)
        if former == replace(identity, study_date=former.study_date, study_time=former.study_time):
            continue
        settle(session, scan, identity, "operator", actor)
        stale += withdraw(session, scan, actor)
        if can_release(scan):
            release(session, settings, scan, actor)
    return stale
