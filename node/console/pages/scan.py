"""A scan: its way to each destination, its images, and how they were made."""

from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from node.actions.removals import open_removals
from node.audit import account, pictures, plots
from node.audit.making import making_of
from node.audit.report import report
from node.console.reasons import case_of
from node.console.viewer import viewer_stack
from node.console.visit import Visit
from node.errors import DamagedError
from node.records.deliveries import current_deliveries
from node.records.images import load_images
from node.records.states import IN_PROGRESS, DeliveryState, IdentityState, State
from node.records.tables import Reconstruction, Scan

_SOURCES = {"header": "By the header", "worklist": "By the worklist", "operator": "By a person"}
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Step:
    """One stop on a scan's way. `tone` is plain for one that it has not reached."""

    title: str
    tone: str = "plain"
    at: datetime | None = None
    note: str = ""


def show(visit: Visit) -> Response:
    with visit.database.read() as session:
        scan = visit.scan(session)
        visit.audit_view(scan.id, "scan")
        run = scan.last_run
        series = pictures.series_of(run) if run else []
        return visit.page(
            "scan.html",
            scan=scan,
            case=case_of(visit.settings, scan, visit.login.role),
            way=_way(scan),
            deliveries=[delivery for one in scan.series for delivery in one.deliveries],
            removals=open_removals(session, [scan.id]),
            run=run,
            series=series,
            making=[list(making_of(rows)) for rows in series],
            has_fit=[bool(plots.fit_curves(rows[0].adaptation)) for rows in series],
            record=[] if visit.is_refresh else list(account.account(scan)),
        )


def images(visit: Visit) -> Response:
    """The viewer shows the text of an error."""
    with visit.database.read() as session:
        scan, row = _row(visit, session)
    visit.audit_first_view(scan.id, "images")
    try:
        description, pixels = viewer_stack(load_images(visit.settings.data_dir, row))
    except DamagedError:
        return PlainTextResponse("Their file is missing or damaged.", HTTPStatus.CONFLICT)
    chunks = (pixels[start : start + _CHUNK_BYTES] for start in range(0, len(pixels), _CHUNK_BYTES))
    return StreamingResponse(
        [description, *chunks],
        headers={"Content-Length": str(len(description) + len(pixels))},
        media_type="application/octet-stream",
    )


def preview(visit: Visit) -> Response:
    """The middle image of the first series, by the conventional method if there is one."""
    with visit.database.read() as session:
        scan = visit.scan(session)
        series = pictures.series_of(scan.last_run) if scan.last_run else []
    if not series:
        raise HTTPException(HTTPStatus.NOT_FOUND, "the scan has no images")
    visit.audit_first_view(scan.id, "preview")
    stack = load_images(visit.settings.data_dir, series[0][-1])
    middle = pictures.brightness(stack, len(stack.pixels) // 2, stack.facts)
    return Response(pictures.to_png(middle, pictures.aspect(stack)), media_type="image/png")


def fit_plot(visit: Visit) -> Response:
    with visit.database.read() as session:
        _, row = _row(visit, session)
    if not (curves := plots.fit_curves(row.adaptation)):
        raise HTTPException(HTTPStatus.NOT_FOUND, "this fit was too short to plot")
    return Response(plots.fit_png(curves), media_type="image/png")


def download_report(visit: Visit) -> Response:
    with visit.database.read() as session:
        scan = visit.scan(session)
        page = report(scan, visit.settings.data_dir)
    visit.audit_view(scan.id, "report")
    return visit.download(page.encode(), f"{scan.id}.html", "text/html")


def _row(visit: Visit, session: Session) -> tuple[Scan, Reconstruction]:
    scan = visit.scan(session)
    for row in (row for run in scan.runs for row in run.reconstructions):
        if row.id == visit.request.path_params["row"]:
            return scan, row
    raise HTTPException(HTTPStatus.NOT_FOUND, "the scan has no such series")


def _way(scan: Scan) -> list[Step]:
    arrival = {State.RECEIVING: "busy", State.INCOMPLETE: "bad"}.get(scan.state, "good")
    way = [Step("Received", arrival, scan.received_at), _reconstruction_step(scan)]
    if scan.state in (State.STORED, State.SKIPPED):
        return way
    way += [_patient_step(scan), _sending_step(scan)]
    times = [delivery.committed_at for delivery in current_deliveries(scan)]
    if scan.state == State.COMMITTED:
        way.append(Step("Confirmed by the PACS", "good", max(filter(None, times), default=None)))
    return way


def _reconstruction_step(scan: Scan) -> Step:
    match scan.state:
        case State.QUEUED | State.RECONSTRUCTING:
            return Step("Reconstruction", "busy", note=scan.state.capitalize())
        case State.FAILED | State.REJECTED:
            return Step("Reconstruction", "bad", scan.updated_at)
        case State.STORED:
            return Step("Kept for the scans that name it", "good", scan.updated_at)
        case State.SKIPPED:
            return Step("Skipped by a rule", "good", scan.updated_at)
    if scan.last_run:
        return Step("Reconstructed", "good", scan.last_run.finished_at)
    return Step("Reconstruction")


def _patient_step(scan: Scan) -> Step:
    identity = scan.identity
    if identity and identity.status == IdentityState.SETTLED:
        return Step("Patient known", "good", note=_SOURCES.get(identity.source or "", ""))
    if identity and identity.status == IdentityState.HELD:
        return Step("Patient", "warn", note="In doubt")
    if scan.state == State.DELIVERING:
        return Step("Patient", "busy", note="Asking the worklist")
    return Step("Patient")


def _sending_step(scan: Scan) -> Step:
    deliveries = current_deliveries(scan)
    if scan.state in (State.DELIVERED, State.COMMITTED):
        times = filter(None, (delivery.delivered_at for delivery in deliveries))
        return Step("Delivered", "good", max(times, default=None))
    waiting = (DeliveryState.PENDING, DeliveryState.HELD)
    names = sorted({delivery.destination for delivery in deliveries if delivery.state in waiting})
    if names and scan.state not in IN_PROGRESS:
        tone = "busy" if scan.state == State.DELIVERING else "warn"
        return Step("Delivery", tone, note=f"Waits for {', '.join(names)}")
    return Step("Delivery")
