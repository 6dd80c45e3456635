"""An operator names or corrects the patient of a scan, or of a whole exam."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.dicom.uids import derive_uid, is_uid
from adapters.pacs.worklist import Order
from adapters.scan import Identity
from node import gate
from node.actions.guards import Operator
from node.errors import NodeError, StaleError
from node.identity import deciding, settling
from node.identity.assignments import Assignment, keep_assignment
from node.identity.coverage import exam_mates, is_in_doubt
from node.identity.exam import RecordedHeader, relatives
from node.identity.matching import (
    Difference,
    check_characters,
    differences,
    with_order,
)
from node.identity.names import is_stand_in
from node.identity.orders import gather, queries_for, remembered
from node.identity.requests import (
    checked_details,
    choose_order,
    doubts_of_order,
    doubts_of_typed,
    typed_identity,
    unlikeliness,
)
from node.identity.settling import identity_row
from node.records.columns import now
from node.records.deliveries import current_deliveries
from node.records.events import record
from node.records.search import find_scan
from node.records.states import IdentityState
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings


@dataclass(frozen=True)
class Request:
    """Whose scan an operator says it is: by an order, or by typed details.

    Attributes:
        order: An accession number or a study UID.
        typed: Fields of `Identity`. The patient's ID and name are needed.
        exam: Also covers the exam's other scans, and those that are still to come.
        override: Goes ahead in spite of the doubts.
    """

    order: str = ""
    typed: Mapping[str, Any] = field(default_factory=dict)
    exam: bool = False
    override: bool = False


@dataclass(frozen=True)
class Proposal:
    """What a request comes to.

    Attributes:
        differences: Between the scan's header and `identity`.
        doubts: The signs of a mistake, which name patients. With any, it needs an override.
        covered: The ids of the scans that get the identity. The first is the one asked for.
        others: The ids of the scans that may be of the same exam, and do not get it.
        outage: Why the worklist could not be asked. An operator can go on without it.
        version: Changes with the identity, the doubts, the scans, and whose each of them now is.
    """

    identity: Identity
    differences: Sequence[Difference]
    doubts: Sequence[str]
    covered: Sequence[str]
    others: Sequence[str]
    outage: str | None
    version: str


@dataclass(frozen=True)
class Candidate:
    """An order, and how it differs from the scan's header."""

    order: Order
    differences: Sequence[Difference]


@dataclass(frozen=True)
class Candidates:
    orders: Sequence[Candidate]
    outage: str | None


class NeedsOverrideError(NodeError):
    """The request looks like a mistake, and nothing else stands in its way."""

    def __init__(self, doubts: Sequence[str]) -> None:
        super().__init__("; ".join(doubts))
        self.doubts = doubts


def candidates(operator: Operator, key: str, search: str = "") -> Candidates:
    """The orders of the scan's patient ID and of its day, the likeliest first.

    Args:
        search: An accession number or a patient ID, whose orders are wanted instead.
    """
    header, earlier = _read(operator, key)
    queries = queries_for(header)
    if search := search.strip():
        queries = [{"accession": search}, {"patient_id": search}]
        earlier = [
            one for one in earlier if search in (one.identity.patient_id, one.identity.accession)
        ]
    orders, outage = gather(operator.settings, earlier, queries)
    orders.sort(key=lambda order: unlikeliness(header, order))
    return Candidates(
        [Candidate(order, differences(header.identity, order.identity)) for order in orders], outage
    )


def propose(operator: Operator, key: str, request: Request) -> Proposal:
    """What `assign` would do. It changes nothing."""
    orders, outage = _orders_for(operator, key, request)
    with operator.database.read() as session:
        return _propose(session, find_scan(session, key), request, orders, outage)


def assign(operator: Operator, key: str, request: Request, *, seen: str | None = None) -> Proposal:
    """Gives the scan its identity, and sends it on. Files of a former one become removal tasks.

    Args:
        seen: The `version` of the proposal that the person agreed to.

    Raises:
        NeedsOverrideError: The proposal has doubts, and the request does not override them.
        StaleError: The request now comes to another proposal.
    """
    settings, name = operator.settings, operator.name
    orders, outage = _orders_for(operator, key, request)
    with operator.acting_on(key, gate.Action.ASSIGN) as (session, scan):
        proposal = _propose(session, scan, request, orders, outage)
        if seen not in (None, proposal.version):
            raise StaleError(f"scan {scan.id} or its exam has changed meanwhile; look at it again")
        if proposal.doubts and not request.override:
            raise NeedsOverrideError(proposal.doubts)
        if proposal.doubts:
            record(session, scan.id, "overridden", {"doubts": proposal.doubts}, name)
        former_study = identity_row(scan).study_uid
        covered = [session.get_one(Scan, key) for key in proposal.covered]
        changed = [one for one in covered if not _has(identity_row(one), proposal.identity)]
        kept = Assignment(identity=proposal.identity, covers_exam=request.exam, by=name, at=now())
        served = {one.id: _destinations(settings, one) for one in changed}
        for one in covered:
            settling.settle(session, one, proposal.identity, "operator", name, request.exam)
        for one in filter(gate.can_release, changed):
            one.to_issue = sorted({*one.to_issue, *served[one.id]})
            gate.release(session, settings, one, name)
        for other in (session.get_one(Scan, key) for key in proposal.others):
            if request.exam and is_in_doubt(identity_row(other), scan, former_study):
                settling.hold(session, other, deciding.overruled_by(scan.id), name)
                gate.refresh(session, settings, other, name)
        for one in covered:
            keep_assignment(settings.data_dir, one.id, kept)
    return proposal


def _propose(
    session: Session, scan: Scan, request: Request, orders: Sequence[Order], outage: str | None
) -> Proposal:
    row = identity_row(scan)
    header = RecordedHeader.of(row).identity
    if request.order:
        order = choose_order(orders, request.order.strip())
        identity, doubts = with_order(header, order.identity), doubts_of_order(header, order)
    else:
        identity = typed_identity(session, row, checked_details(request.typed), orders)
        doubts = doubts_of_typed(identity, orders)
    check_identity(identity)
    check_characters(identity)
    if not identity.patient_id or not identity.patient_name.strip("^= "):
        raise NodeError("a patient needs both an ID and a name")
    if is_stand_in(identity.patient_id) or is_stand_in(identity.patient_name):
        doubts.append("the ID or the name is a stand-in, which other people may have too")
    if identity.study_uid and settling.is_anothers_study(
        session, identity.study_uid, identity.patient_id
    ):
        raise NodeError("the study UID belongs to another patient ID")

    mates = exam_mates(session, scan, identity.patient_id) if request.exam else []
    copies = deciding.copies(session, scan)
    ids = [scan.id, *(mate.id for mate in mates), *(copy.scan_id for copy in copies)]
    covered = list(dict.fromkeys(ids))
    if doubt := deciding.known_patient_doubt(session, identity, covered):
        doubts.append(doubt)
    others = [other.scan_id for _, other in relatives(session, row) if other.scan_id not in covered]
    rows = (session.get_one(ScanIdentity, key) for key in (*covered, *others))
    standing = [(one.scan_id, one.status, one.revision) for one in rows]
    version = derive_uid(identity, doubts, covered, standing)
    found = differences(header, identity)
    return Proposal(identity, found, doubts, covered, others, outage, version)


def _destinations(settings: Settings, scan: Scan) -> set[str]:
    """Those that have the scan, also if a resend and no rule sent it there."""
    names = {delivery.destination for delivery in current_deliveries(scan)}
    return set(filter(settings.destination, names))


def _has(row: ScanIdentity, identity: Identity) -> bool:
    return row.status == IdentityState.SETTLED and settling.is_filed_as(row, identity)


def _read(operator: Operator, key: str) -> tuple[RecordedHeader, list[Order]]:
    with operator.database.read() as session:
        row = identity_row(find_scan(session, key))
        return RecordedHeader.of(row), remembered(
            [*(one for _, one in relatives(session, row)), row]
        )


def _orders_for(operator: Operator, key: str, request: Request) -> tuple[list[Order], str | None]:
    """Asked before the transaction, which must not wait for a peer."""
    if request.order and request.typed:
        raise NodeError("give an order or typed details, not both")
    settings, (header, earlier) = operator.settings, _read(operator, key)
    if order := request.order.strip():
        by_study = queries_for(header) if is_uid(order) else []
        return gather(settings, earlier, [{"accession": order}, *by_study])
    typed = checked_details(request.typed)
    accession = typed.get("accession", header.identity.accession)
    by_accession = [{"accession": accession}] if accession else []
    queries = [{"patient_id": typed["patient_id"]}, *by_accession, {"day": header.day}]
    return gather(settings, earlier, queries)
