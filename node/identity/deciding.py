"""Whose scan it is, by its header, its orders, and what operators have said of it and its exam."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from adapters.pacs.worklist import Order
from adapters.scan import Identity, RefusedError
from node.identity.assignments import forgotten_assignment
from node.identity.exam import (
    Link,
    RecordedHeader,
    identity_from_json,
    patient_key,
    relatives,
)
from node.identity.matching import (
    DoubtError,
    check_header,
    fits,
    from_orders,
    is_one_name,
    personal_differences,
    with_exams_order,
)
from node.identity.names import Agreement, compare_names
from node.identity.orders import departed, remembered
from node.identity.settling import hold, identity_row, is_filed_as, move_identity, order_of, settle
from node.records.states import IdentityState, State
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings

Relatives = Sequence[tuple[Link, ScanIdentity]]
_MAX_EXPORT_DELAY = timedelta(days=14)


def review(session: Session, settings: Settings, scan: Scan) -> None:
    """Bring a scan's identity up to date before the gate. That of a held scan is decided anew."""
    row = identity_row(scan)
    if row.status == IdentityState.HELD and scan.state == State.HELD:
        move_identity(row, IdentityState.PENDING)
    recall(session, settings, scan)
    if row.status == IdentityState.PENDING and not settings.worklist:
        decide(session, settings, scan, None)


def recall(session: Session, settings: Settings, scan: Scan) -> bool:
    """Apply what an operator said of this measurement, if its row lacks that. True if it did.

    The row may have come from a backup, or the operator may have corrected a duplicate.
    """
    row = identity_row(scan)
    assigned = [one for one in (*copies(session, scan), row) if _is_assigned(one)]
    latest = max(assigned, key=lambda one: one.updated_at, default=row)
    identity = identity_from_json(latest.identity)
    try:
        if lost := forgotten_assignment(session, settings.data_dir, scan.id):
            settle(session, scan, lost.identity, "operator", lost.by, lost.covers_exam)
        elif latest is row or (_is_assigned(row) and is_filed_as(row, identity)):
            return False
        else:
            settle(session, scan, identity, "operator")
    except DoubtError as doubt:
        hold(session, scan, str(doubt))
    return True


def decide(
    session: Session, settings: Settings, scan: Scan, orders: Sequence[Order] | None
) -> None:
    """Settle or hold a scan's identity, by its orders or, given None, by its header alone."""
    if recall(session, settings, scan):
        return
    row = identity_row(scan)
    header, related = RecordedHeader.of(row), relatives(session, row)
    try:
        for _, other in related:
            if forgotten_assignment(session, settings.data_dir, other.scan_id):
                raise DoubtError(overruled_by(other.scan_id))
        if assigned := exams_assignment(related):
            _check_frame_is_its_own(session, header, assigned)
            settle(session, scan, assigned, "operator", covers_exam=True)
            return
        check_header(header.identity, has_worklist=orders is not None)
        if orders is None:
            identity, source = header.identity, "header"
        else:
            orders = _exams_orders(header, orders, related)
            identity, source = from_orders(header, orders), "worklist"
            exam = [other for link, other in related if link >= Link.REPOSITIONED]
            _check_no_rival_left(header, departed(remembered([*exam, row]), orders))
        _check_not_overruled(session, row, identity, related)
        _check_measurement_is_its_own(session, scan, header, identity)
        if doubt := known_patient_doubt(session, identity, {scan.id}):
            raise DoubtError(doubt)
        settle(session, scan, identity, source)
    except (DoubtError, RefusedError) as doubt:
        hold(session, scan, str(doubt))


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
    said = RecordedHeader.of(identity_row(scan)).identity
    return [row for row in rows if RecordedHeader.of(row).identity == said]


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
    is_one_entry = order_of(RecordedHeader.of(assigned).identity) == order_of(
        RecordedHeader.of(row).identity
    )
    return is_one_entry and order_of(theirs) != order_of(identity)


def overruled_by(scan_id: str) -> str:
    return f"it may be of one exam with scan {scan_id}, which was given another patient or order"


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


def _exams_orders(
    header: RecordedHeader, orders: Sequence[Order], related: Relatives
) -> Sequence[Order]:
    """A worklist often drops an order as soon as its exam has begun."""
    for link, row in reversed(related):
        is_ordered = row.source == "worklist" and row.status == IdentityState.SETTLED
        if link >= Link.REPOSITIONED and is_ordered:
            return with_exams_order(header, orders, identity_from_json(row.identity))
    return orders


def _check_no_rival_left(header: RecordedHeader, gone: Sequence[Order]) -> None:
    """Of two orders, the one that leaves the worklist may be the very one that was begun."""
    if any(fits(header, order) for order in gone):
        raise DoubtError("another order that fits the scan has left the worklist during its exam")


def _check_not_overruled(
    session: Session, row: ScanIdentity, identity: Identity, related: Relatives
) -> None:
    """The header is not to be trusted where an operator has overruled one like it."""
    began = RecordedHeader.of(row).began
    assigned = [(link, other) for link, other in reversed(related) if _is_assigned(other)]
    assigned.sort(key=lambda pair: abs(RecordedHeader.of(pair[1]).began - began))
    certain = [other for link, other in assigned if link == Link.CERTAIN]
    for other in certain or [other for _, other in assigned[:1]]:
        if contradicts(other, row, identity):
            raise DoubtError(overruled_by(other.scan_id))

    # A mistyped ID stays in the scanner's list of patients, and comes back at the next visit.
    same_id = select(ScanIdentity).filter_by(header_key=row.header_key, source="operator")
    for other in session.scalars(same_id.order_by(ScanIdentity.updated_at.desc()).limit(1)):
        given = identity_from_json(other.identity)
        is_namesake = compare_names(given.patient_name, identity.patient_name) >= Agreement.NEARLY
        if is_namesake and given.patient_id != identity.patient_id:
            raise DoubtError(f"scan {other.scan_id} came with this name and ID, and got another ID")


def _check_measurement_is_its_own(
    session: Session, scan: Scan, header: RecordedHeader, identity: Identity
) -> None:
    """A console can change a patient and export the data again. Only Siemens' ids show that."""
    if not header.registration:
        return
    measurement_id = ScanIdentity.header["protocol"]["measurement_id"].as_string()
    others = (
        select(Scan.id)
        .join(ScanIdentity)
        .where(
            Scan.received_at > scan.received_at - _MAX_EXPORT_DELAY,
            Scan.id != scan.id,
            measurement_id == header.protocol.measurement_id,
            ScanIdentity.patient_id.not_in(["", identity.patient_id]),
        )
    )
    if other := session.scalar(others.limit(1)):
        raise DoubtError(f"scan {other} is the same measurement, and has another patient")


def _check_frame_is_its_own(session: Session, header: RecordedHeader, identity: Identity) -> None:
    """Some converters write one frame of reference into every file, which then links nothing."""
    frame = header.protocol.frame_of_reference_uid
    others = select(ScanIdentity).filter_by(frame_uid=frame)
    others = others.where(ScanIdentity.patient_id != identity.patient_id)
    if frame and not header.patient_id and session.scalar(others.limit(1)):
        raise DoubtError(
            "the scan names no patient ID, and its frame of reference is another's too"
        )


def _differs_from_known(identity: Identity, known: Identity, field: str) -> bool:
    if field != "name":
        return field in personal_differences(known, identity)
    is_one_order = bool(known.accession) and known.accession == identity.accession
    is_same_text = known.patient_name == identity.patient_name
    return not is_same_text and not is_one_name(known, identity, is_one_order)


def _is_assigned(row: ScanIdentity) -> bool:
    return row.source == "operator" and row.status == IdentityState.SETTLED
