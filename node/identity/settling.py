"""Gives a scan its patient, its study and its frame of reference, or says why it cannot."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import ColumnElement, select, true
from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.dicom.uids import derive_uid, is_uid
from adapters.pacs.worklist import Order
from adapters.scan import Identity, RefusedError
from node.identity.exam import (
    Header,
    Link,
    exam_key,
    identity_from_json,
    identity_to_json,
    patient_key,
    relatives,
)
from node.identity.matching import (
    DoubtError,
    from_header,
    from_orders,
    is_one_name,
    personal_differences,
    with_exams_order,
)
from node.identity.names import Agreement, compare_names
from node.records import deliveries
from node.records.columns import now
from node.records.events import record
from node.records.states import IdentityState, State
from node.records.tables import Removal, Scan, ScanIdentity, Series
from node.settings.file import Settings

Relatives = Sequence[tuple[Link, ScanIdentity]]


def review(session: Session, settings: Settings, scan: Scan) -> None:
    """Bring a scan's identity up to date before the gate. That of a held scan is decided anew."""
    row = identity_row(scan)
    if row.status == IdentityState.HELD and scan.state == State.HELD:
        _move(row, IdentityState.PENDING)
    assigned = [one for one in (*copies(session, scan), row) if _is_assigned(one)]
    latest = max(assigned, key=lambda one: one.updated_at, default=row)
    identity = identity_from_json(latest.identity)
    if latest is not row and not (_is_assigned(row) and is_filed_as(row, identity)):
        settle(session, scan, identity, "operator")
    elif row.status == IdentityState.PENDING and not settings.worklist:
        decide(session, scan, None)


def decide(session: Session, scan: Scan, orders: Sequence[Order] | None) -> None:
    """Settle or hold a scan's identity, by its orders or, given None, by its header alone."""
    row = identity_row(scan)
    header, related = Header.of(row), relatives(session, row)
    try:
        if assigned := exams_assignment(related):
            settle(session, scan, assigned, "operator", covers_exam=True)
            return
        if orders is None or not header.patient_id:
            identity, source = from_header(header.identity), "header"
        else:
            identity, source = (
                from_orders(header, _exams_orders(header, orders, related)),
                "worklist",
            )
        _check_not_overruled(session, row, identity, related)
        if doubt := known_patient_doubt(session, identity, {scan.id}):
            raise DoubtError(doubt)
        settle(session, scan, identity, source)
    except (DoubtError, RefusedError) as doubt:
        hold(session, scan, str(doubt))


def hold(session: Session, scan: Scan, reason: str, actor: str | None = None) -> None:
    _move(identity_row(scan), IdentityState.HELD, reason)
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
    _move(row, IdentityState.SETTLED)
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


def copies(session: Session, scan: Scan) -> list[ScanIdentity]:
    """The other arrivals of this very measurement under the same header."""
    is_same = Scan.duplicate_of == scan.id
    for column, value in (
        (Scan.id, scan.duplicate_of),
        (Scan.raw_sha256, scan.raw_sha256),
        (Scan.content_sha256, scan.content_sha256),
    ):
        if value:
            is_same |= column == value
    rows = session.scalars(select(ScanIdentity).join(Scan).where(is_same, Scan.id != scan.id))
    said = Header.of(identity_row(scan)).identity
    return [row for row in rows if Header.of(row).identity == said]


def exams_assignment(related: Relatives) -> Identity | None:
    """What an operator said of the whole exam, unless one of its scans was given to another."""
    assigned = [row for link, row in related if link == Link.CERTAIN and _is_assigned(row)]
    for row in reversed(assigned):
        if row.covers_exam:
            identity = identity_from_json(row.identity)
            is_one = not any(contradicts(other, row, identity) for other in assigned)
            return identity if is_one else None
    return None


def contradicts(assigned: ScanIdentity, row: ScanIdentity, identity: Identity) -> bool:
    """Whether giving `row` this identity goes against what a scan of its exam was given."""
    theirs = identity_from_json(assigned.identity)
    if theirs.patient_id != identity.patient_id or personal_differences(theirs, identity):
        return True
    headers = Header.of(assigned).identity, Header.of(row).identity
    return _order_of(headers[0]) == _order_of(headers[1]) and _order_of(theirs) != _order_of(
        identity
    )


def known_patient_doubt(
    session: Session, identity: Identity, ignore: Collection[str]
) -> str | None:
    """A patient ID, in any case, must come with the name, birth date and sex that it last had."""
    same_id = select(ScanIdentity).filter_by(patient_key=patient_key(identity.patient_id))
    last = same_id.where(ScanIdentity.scan_id.not_in(ignore)).order_by(
        ScanIdentity.patient_id != identity.patient_id, ScanIdentity.updated_at.desc()
    )
    for field, is_given in (
        ("name", true()),
        ("birth date", ScanIdentity.identity["birth_date"].as_string().is_not(None)),
        ("sex", ScanIdentity.identity["sex"].as_string().in_(["M", "F"])),
    ):
        row = session.scalar(last.where(is_given).limit(1))
        if row and _differs_from_known(identity, identity_from_json(row.identity), field):
            return f"the patient ID is known with another {field}, from scan {row.scan_id}"
    return None


def is_anothers_study(session: Session, study_uid: str, patient_id: str) -> bool:
    """Also while a PACS may still hold that study under a patient who was corrected since."""
    others = ScanIdentity.study_uid == study_uid, ScanIdentity.patient_id != patient_id
    left = select(Removal.id).join(Series).where(Series.study_uid == study_uid)
    left = left.where(Removal.patient_id != patient_id, Removal.confirmed_at.is_(None))
    return bool(_first(session, *others) or session.scalar(left.limit(1)))


def _move(row: ScanIdentity, state: IdentityState, reason: str | None = None) -> None:
    row.status, row.reason, row.updated_at = state, reason, now()


def _differs_from_known(identity: Identity, known: Identity, field: str) -> bool:
    if field != "name":
        return field in personal_differences(known, identity)
    is_one_order = bool(known.accession) and known.accession == identity.accession
    is_same_text = known.patient_name == identity.patient_name
    return not is_same_text and not is_one_name(known, identity, is_one_order)


def _is_assigned(row: ScanIdentity) -> bool:
    return row.source == "operator" and row.status == IdentityState.SETTLED


def _order_of(identity: Identity) -> tuple[str, str]:
    return identity.accession, identity.study_uid


def _exams_orders(header: Header, orders: Sequence[Order], related: Relatives) -> Sequence[Order]:
    """A worklist often drops an order as soon as its exam has begun."""
    for link, row in reversed(related):
        is_ordered = row.source == "worklist" and row.status == IdentityState.SETTLED
        if link >= Link.REPOSITIONED and is_ordered:
            return with_exams_order(header, orders, identity_from_json(row.identity))
    return orders


def _check_not_overruled(
    session: Session, row: ScanIdentity, identity: Identity, related: Relatives
) -> None:
    """The header is not to be trusted where an operator has overruled one like it."""
    assigned = [(link, other) for link, other in related if _is_assigned(other)]
    nearest = [other for link, other in assigned if link == Link.CERTAIN]
    for other in nearest or [other for _, other in assigned[-1:]]:
        if contradicts(other, row, identity):
            raise DoubtError(overruled_by(other.scan_id))

    # A mistyped ID stays in the scanner's list of patients, and comes back at the next visit.
    same_id = select(ScanIdentity).filter_by(header_key=row.header_key, source="operator")
    for other in session.scalars(same_id.order_by(ScanIdentity.updated_at.desc()).limit(1)):
        given = identity_from_json(other.identity)
        is_namesake = compare_names(given.patient_name, identity.patient_name) >= Agreement.NEARLY
        if is_namesake and given.patient_id != identity.patient_id:
            raise DoubtError(f"scan {other.scan_id} came with this name and ID, and got another ID")


def overruled_by(scan_id: str) -> str:
    return f"it may be of one exam with scan {scan_id}, which was given another patient or order"


def _file_under(session: Session, scan: Scan, identity: Identity, actor: str | None) -> None:
    row = identity_row(scan)
    header = Header.of(row)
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


def _made_study_uid(session: Session, row: ScanIdentity, header: Header, identity: Identity) -> str:
    """An exam keeps its study past midnight, and whichever way its patient's name is spelt."""
    for link, other in relatives(session, row):
        theirs = identity_from_json(other.identity)
        is_one_patient = theirs.patient_id == identity.patient_id and is_one_name(theirs, identity)
        if (
            link >= Link.REPOSITIONED
            and is_one_patient
            and _order_of(theirs) == _order_of(identity)
        ):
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
