"""Assign: pick an order or type a patient, check the result beside the header, and confirm."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from http import HTTPStatus
from typing import Any

from sqlalchemy.orm import Session
from starlette.responses import Response

from adapters.scan import Identity, RefusedError
from node.actions import corrections
from node.actions.corrections import NeedsOverrideError, Request
from node.console.visit import Visit
from node.console.wording import day, person, sentence
from node.errors import NodeError
from node.identity.coverage import exam_mates
from node.identity.exam import RecordedHeader, identity_from_json
from node.identity.settling import identity_row
from node.records.deliveries import current_deliveries
from node.records.tables import Scan
from node.text import plural, printable

_TYPED = "family", "given", "patient_id", "birth_date", "sex", "accession"


def show(visit: Visit, problem: str = "") -> Response:
    with visit.database.read() as session:
        scan = visit.scan(session)
        mates = exam_mates(session, scan)
        facts = _facts(scan)
    visit.audit_view(scan.id, "assign")
    return visit.page(
        "assign.html",
        HTTPStatus.UNPROCESSABLE_ENTITY if problem else HTTPStatus.OK,
        problem=problem,
        mates=mates,
        typed={name: visit.text(name) for name in _TYPED},
        exam=bool(visit.text("exam")),
        search=visit.text("search"),
        has_worklist=visit.settings.worklist is not None,
        **facts,
    )


def orders(visit: Visit) -> Response:
    """The page loads this part by itself, since the worklist may be slow."""
    with visit.database.read() as session:
        scan = visit.scan(session)
    found = corrections.candidates(visit.operator, scan.id, visit.text("search"))
    patients = sorted({one.order.identity.patient_id for one in found.orders})
    visit.audit("viewed", {"what": "orders", "patients": patients}, scan.id)
    return visit.part("orders.html", found=found, search=visit.text("search"))


def submit(visit: Visit) -> Response:
    """The first post gives the page to check. The second confirms exactly what that showed."""
    with visit.database.read() as session:
        scan = visit.scan(session)
    if visit.text("step") == "choose":
        return show(visit)
    try:
        request = _request(visit)
        if visit.text("step") != "confirm":
            return _review(visit, scan.id, request)
        request = replace(request, override=bool(visit.text("override")))
        done = corrections.assign(visit.operator, scan.id, request, seen=visit.text("seen"))
    except NeedsOverrideError:
        return _review(visit, scan.id, request, "Tick the box to go ahead in spite of the doubts.")
    except (NodeError, RefusedError) as error:
        return show(visit, sentence(str(error)))
    name = person(done.identity.patient_name)
    visit.tell(f"Assigned {plural(len(done.covered), 'scan')} to {name}")
    return visit.redirect("/")


def _request(visit: Visit) -> Request:
    exam = bool(visit.text("exam"))
    if order := visit.text("order"):
        return Request(order=order, exam=exam)
    typed: dict[str, object] = {
        "patient_id": visit.text("patient_id"),
        "patient_name": f"{visit.text('family')}^{visit.text('given')}".rstrip("^"),
    }
    typed |= {name: visit.text(name) for name in ("sex", "accession") if visit.text(name)}
    if born := visit.text("birth_date"):
        try:
            typed["birth_date"] = date.fromisoformat(born)
        except ValueError:
            raise NodeError("the birth date must be like 1980-12-31") from None
    return Request(typed=typed, exam=exam)


def _review(visit: Visit, scan_id: str, request: Request, problem: str = "") -> Response:
    proposal = corrections.propose(visit.operator, scan_id, request)
    with visit.database.read() as session:
        facts = _facts(session.get_one(Scan, scan_id))
        covered, others = _scans(session, proposal.covered), _scans(session, proposal.others)
        was_sent = any(d.attempts for one in covered for d in current_deliveries(one))
    visit.audit("viewed", {"what": "assign", "patients": [proposal.identity.patient_id]}, scan_id)
    return visit.page(
        "review.html",
        HTTPStatus.UNPROCESSABLE_ENTITY if problem else HTTPStatus.OK,
        problem=problem,
        proposal=proposal,
        proposed=_details(proposal.identity),
        differing={difference.field for difference in proposal.differences},
        covered=covered,
        others=others,
        was_sent=was_sent,
        request={name: visit.text(name) for name in ("order", "exam", *_TYPED)},
        **facts,
    )


def _scans(session: Session, ids: Sequence[str]) -> list[Scan]:
    return [session.get_one(Scan, key) for key in ids]


def _facts(scan: Scan) -> dict[str, Any]:
    row = identity_row(scan)
    return {
        "scan": scan,
        "reason": row.reason,
        "header": _details(RecordedHeader.of(row).identity),
        "filed": _details(identity_from_json(row.identity)) if row.identity else None,
    }


def _details(identity: Identity) -> dict[str, str]:
    """By the names that a `Difference` gives its fields."""
    return {
        "name": person(identity.patient_name),
        "patient ID": printable(identity.patient_id),
        "birth date": day(identity.birth_date),
        "sex": identity.sex,
        "accession number": printable(identity.accession),
        "study": printable(identity.study_description),
    }
