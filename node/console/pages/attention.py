"""Needs a person: the scans that wait for one, by exam, and the open removal tasks."""

from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus

from sqlalchemy import func, select
from sqlalchemy.orm import selectinload
from starlette.exceptions import HTTPException
from starlette.responses import Response

from node.actions import removals
from node.console.reasons import ScanCase, case_of
from node.console.visit import Visit
from node.monitoring.status import take_status
from node.records.search import NEED_A_PERSON
from node.records.tables import Removal, Scan, Series

PAGE_SIZE = 50
MAX_REMOVALS = 20


def show(visit: Visit) -> Response:
    page = visit.text("page")
    number = int(page) if page.isdecimal() and len(page) < 7 else 1
    waiting = select(Scan).where(NEED_A_PERSON).order_by(Scan.received_at.desc(), Scan.id)
    waiting = waiting.options(
        selectinload(Scan.identity),
        selectinload(Scan.runs),
        selectinload(Scan.series).selectinload(Series.deliveries),
    )
    with visit.database.read() as session:
        total = session.scalar(select(func.count()).where(NEED_A_PERSON)) or 0
        number = max(1, min(number, -(-total // PAGE_SIZE)))
        scans = session.scalars(waiting.limit(PAGE_SIZE).offset((number - 1) * PAGE_SIZE)).all()
        exams = _by_exam([case_of(visit.settings, scan, visit.login.role) for scan in scans])
        studies = _by_study(removals.open_removals(session))
    shown = studies[:MAX_REMOVALS]
    misfiled = [task.series.scan_id for tasks in shown for task in tasks]
    visit.audit_list([*(scan.id for scan in scans), *misfiled], "needs a person")
    return visit.page(
        "attention.html",
        exams=exams,
        total=total,
        number=number,
        has_older=number * PAGE_SIZE < total,
        studies=shown,
        more_studies=len(studies) - len(shown),
        status=take_status(visit.settings, visit.database),
    )


def confirm_removal(visit: Visit) -> Response:
    numbers = visit.text("tasks").split()
    if not (visit.text("removed") and numbers and all(map(str.isdecimal, numbers))):
        raise HTTPException(HTTPStatus.BAD_REQUEST, "tick the box to say that they are removed")
    done = removals.confirm(visit.operator, list(map(int, numbers)))
    visit.tell(f"Noted that {len(done)} series {'is' if len(done) == 1 else 'are'} removed")
    return visit.redirect("/")


def _by_exam(cases: list[ScanCase]) -> list[list[ScanCase]]:
    """The newest exam first, and within each the scans in their order."""
    exams: dict[object, list[ScanCase]] = defaultdict(list)
    for case in cases:
        scan = case.scan
        exam = scan.identity.exam_key if scan.identity else scan.id
        exams[exam, scan.patient_id, scan.patient_name, scan.accession].insert(0, case)
    return list(exams.values())


def _by_study(tasks: Sequence[Removal]) -> list[list[Removal]]:
    studies: dict[object, list[Removal]] = defaultdict(list)
    for task in tasks:
        studies[task.destination, task.series.study_uid, task.patient_name].append(task)
    return list(studies.values())
