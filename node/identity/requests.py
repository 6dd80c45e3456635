"""The identity that an operator's order or typed details come to, and the signs of a mistake."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from sqlalchemy.orm import Session

from adapters.dicom.uids import is_uid
from adapters.pacs.worklist import Order
from adapters.scan import Identity
from node.errors import NodeError
from node.identity import settling
from node.identity.exam import RecordedHeader, identity_from_json
from node.identity.matching import (
    ILLEGIBLE,
    is_legible,
    is_one_name,
    personal_differences,
)
from node.identity.names import Agreement, are_strangers, compare_names, is_stand_in
from node.records.tables import ScanIdentity


def describe(identity: Identity) -> str:
    labelled = {
        "": identity.patient_name,
        "ID ": identity.patient_id,
        "born ": identity.birth_date,
        "sex ": identity.sex,
        "accession ": identity.accession,
        "for ": identity.study_description,
        "study ": identity.study_uid,
    }
    return (
        ", ".join(f"{label}{value}" for label, value in labelled.items() if value) or "no patient"
    )


def choose_order(orders: Sequence[Order], key: str) -> Order:
    found = [one for one in orders if key in (one.identity.accession, one.identity.study_uid)]
    if not key or not found:
        raise NodeError(f"no order is known as {key}")
    if (count := len({order.identity for order in found})) > 1:
        raise NodeError(f"{count} orders are known as {key}; name the one by its study UID")
    return min(found, key=lambda step: step.is_cancelled)


def doubts_of_order(header: Identity, order: Order) -> list[str]:
    """One slip in an accession number finds the order of a stranger, a twin or a namesake."""
    doubts = []
    fields = personal_differences(header, order.identity)
    if "name" in fields or (fields and header.patient_id != order.identity.patient_id):
        doubts.append(
            f"that order is for {describe(order.identity)}, "
            f"but the scan's header says {describe(header)}"
        )
    if order.is_cancelled:
        doubts.append("that order is cancelled")
    if not is_legible(header, order):
        doubts.append(ILLEGIBLE)
    return doubts


def doubts_of_typed(identity: Identity, orders: Sequence[Order]) -> list[str]:
    """One slip in an ID or an accession number would file the scan in a stranger's record."""
    is_listed = any(order.identity.patient_id == identity.patient_id for order in orders)
    study = {identity.accession, identity.study_uid} - {""}
    for theirs in (order.identity for order in orders):
        is_other_person = bool(personal_differences(identity, theirs))
        if theirs.patient_id == identity.patient_id:
            if is_other_person:
                return [f"the worklist has that ID for {describe(theirs)}"]
        elif study & {theirs.accession, theirs.study_uid}:
            return [f"the worklist has that study for {describe(theirs)}"]
        elif not (is_listed or is_other_person) and is_one_name(identity, theirs):
            return [f"the worklist has that name under another ID: {describe(theirs)}"]
    return []


def checked_details(typed: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        key: value.strip() if isinstance(value, str) else value for key, value in typed.items()
    }
    if not (values.get("patient_id") and values.get("patient_name")):
        raise NodeError("typed details need both the patient's ID and name")
    if (typed.get("birth_date") or date.min) > date.today():
        raise NodeError("the birth date lies in the future")
    if values.get("sex", "") not in ("", "M", "F", "O"):
        raise NodeError("the sex is M, F or O")
    return values


def typed_identity(
    session: Session, row: ScanIdentity, typed: dict[str, Any], orders: Sequence[Order]
) -> Identity:
    """Typed fields, completed by what is known of the scan, unless that was of somebody else."""
    header, patient_id = RecordedHeader.of(row), typed["patient_id"]
    known = identity_from_json(row.identity) if row.patient_id == patient_id else header.identity
    is_other_id = not is_stand_in(known.patient_id) and known.patient_id != patient_id
    if is_other_id or are_strangers(known.patient_name, typed["patient_name"]):
        known = Identity(study_date=known.study_date, study_time=known.study_time)
    elif known.patient_id != patient_id:
        known = replace(known, birth_date=None, sex="", issuer="")
    if (
        typed.get("accession", known.accession) != known.accession
        or not is_uid(known.study_uid)
        or settling.is_anothers_study(session, known.study_uid, patient_id)
    ):
        known = replace(known, study_uid="")
    identity = replace(known, **typed)
    studies = {
        order.identity.study_uid
        for order in orders
        if (order.identity.patient_id, order.identity.accession) == (patient_id, identity.accession)
    }
    if identity.accession and not identity.study_uid and len(studies) == 1:
        return replace(identity, study_uid=studies.pop())
    return identity


def unlikeliness(header: RecordedHeader, order: Order) -> tuple[object, ...]:
    name = compare_names(header.identity.patient_name, order.identity.patient_name)
    distance = abs(order.start - header.began).total_seconds() if order.start else float("inf")
    return (
        name < Agreement.NEARLY,
        order.identity.patient_id != header.patient_id,
        order.is_cancelled,
        order.day != header.day,
        distance,
    )
