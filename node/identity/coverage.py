"""Which of an exam's other scans a correction covers, and which it puts in doubt."""

import json

from sqlalchemy.orm import Session

from node.identity import deciding
from node.identity.exam import Link, RecordedHeader, identity_from_json, link, relatives
from node.identity.settling import identity_row
from node.records.states import IdentityState
from node.records.tables import Scan, ScanIdentity


def exam_mates(session: Session, scan: Scan, patient_id: str | None = None) -> list[Scan]:
    """The other scans that a correction of the exam covers, oldest first.

    They are linked to the scan for certain, if only through each other. One that an operator has
    singled out for another study is left alone, and so is one with an order of its own.

    Args:
        patient_id: Whom the correction names, if not the scan's present patient.
    """
    own, header = identity_row(scan), RecordedHeader.of(identity_row(scan))
    patient_id = patient_id or own.patient_id or header.patient_id
    related = {row: RecordedHeader.of(row) for _, row in relatives(session, own)}
    found, reached = [], [header]
    for member in reached:
        for row in [row for row, other in related.items() if link(member, other) == Link.CERTAIN]:
            reached.append(related.pop(row))
            is_singled_out = row.source == "operator" and not row.covers_exam
            is_apart = is_singled_out and row.study_uid != own.study_uid
            if not is_apart and not _has_own_order(row, scan, patient_id):
                found.append(session.get_one(Scan, row.scan_id))
    return sorted(found, key=lambda mate: mate.received_at)


def is_in_doubt(row: ScanIdentity, corrected: Scan, former_study: str) -> bool:
    """Whether a scan that may be of the corrected exam stands under what was overruled."""
    is_own_decision = row.source == "operator" and row.study_uid != former_study
    if row.status != IdentityState.SETTLED or is_own_decision:
        return False
    if _has_own_order(row, corrected, corrected.patient_id):
        return False
    return deciding.contradicts(identity_row(corrected), row, identity_from_json(row.identity))


def _has_own_order(row: ScanIdentity, corrected: Scan, patient_id: str) -> bool:
    """A patient's head may be scanned under one order, and then her spine under another."""
    if (row.source, row.patient_id) != ("worklist", patient_id):
        return False
    filings = (json.loads(event.data) for event in corrected.events if event.kind == "identified")
    return all(filing["study_uid"] != row.study_uid for filing in filings)
