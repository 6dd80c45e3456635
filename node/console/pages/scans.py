"""Scans: search with the audit's filters, page through them, and export."""

import io
from contextlib import suppress
from dataclasses import replace
from datetime import date
from http import HTTPStatus
from urllib.parse import urlencode

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException
from starlette.responses import Response

from node.audit.export import write_csv, write_json
from node.console.visit import Visit
from node.errors import NodeError
from node.records.search import Filter, find_scan
from node.records.states import State
from node.records.tables import Scan

PAGE_SIZE = 50
_TEXTS = "patient", "name", "accession", "study", "scanner", "protocol", "model"
_FIELDS = "q", "state", "since", "until", "outliers", *_TEXTS
# For each format: its writer, its media type, and the most scans that are exported in memory.
_FORMATS = {
    "csv": (write_csv, "text/csv", 20_000),
    "json": (write_json, "application/json", 1_000),
}


def search(visit: Visit) -> Response:
    with visit.database.read() as session:
        chosen = _filter(visit, session)
        scans, has_newer, has_older = _page(visit, session, chosen)
        if not scans and visit.text("q"):
            with suppress(NodeError):
                return visit.redirect(f"/scans/{find_scan(session, visit.text('q')).id}")
    visit.audit_list((scan.id for scan in scans), "scans")
    given = {name: visit.text(name) for name in _FIELDS}
    return visit.page(
        "scans.html",
        scans=scans,
        given=given,
        query=urlencode({name: value for name, value in given.items() if value}),
        has_more_filters=any(given[name] for name in (*_TEXTS, "outliers")),
        has_newer=has_newer,
        has_older=has_older,
    )


def export(visit: Visit) -> Response:
    suffix = visit.text("format")
    if suffix not in _FORMATS:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the format must be csv or json")
    write, media_type, limit = _FORMATS[suffix]
    with visit.database.read() as session:
        chosen = _filter(visit, session)
        ids = session.scalars(select(Scan.id).where(*chosen.conditions()).limit(limit + 1)).all()
        if len(ids) > limit:
            raise NodeError(
                f"more than {limit:,} scans match; narrow the search, "
                "or run `biasrecon audit export` on the node"
            )
        write(session, chosen, file := io.StringIO())
    visit.audit_list(ids, f"{suffix} export")
    # Excel reads a CSV file as UTF-8 only if it starts with the mark.
    content = file.getvalue().encode("utf-8-sig" if suffix == "csv" else "utf-8")
    return visit.download(content, f"scans-{date.today()}.{suffix}", media_type)


def _filter(visit: Visit, session: Session) -> Filter:
    """The search box is an ID, an accession number or a study UID if one matches; else a name."""
    try:
        since, until = (_day(visit.text(name)) for name in ("since", "until"))
        states = (State(visit.text("state")),) if visit.text("state") else ()
    except ValueError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"the search has a fault: {error}") from None
    chosen = Filter(since=since, until=until, states=states, outliers=bool(visit.text("outliers")))
    chosen = _with(chosen, {name: visit.text(name) for name in _TEXTS if visit.text(name)})
    if not (typed := visit.text("q")):
        return chosen
    for name in ("patient", "accession", "study"):
        candidate = _with(chosen, {name: typed})
        if getattr(chosen, name) is None and session.scalar(candidate.scans().limit(1)):
            return candidate
    return replace(chosen, name=f"{chosen.name or ''} {typed}")


def _with(chosen: Filter, texts: dict[str, str]) -> Filter:
    return replace(chosen, **texts)  # type: ignore[arg-type]


def _day(text: str) -> date | None:
    day = date.fromisoformat(text) if text else None
    if day and not 1900 <= day.year <= 2999:
        raise ValueError(f"the year {day.year} is out of range")
    return day


def _page(visit: Visit, session: Session, chosen: Filter) -> tuple[list[Scan], bool, bool]:
    """The scans next to a given one, and whether there are newer and older ones.

    So new arrivals shift no page, and the last page is as quick as the first.
    """
    query = chosen.scans().order_by(None).limit(PAGE_SIZE + 1)
    place = tuple_(Scan.received_at, Scan.id)
    if edge := session.get(Scan, visit.text("after")):
        newer = query.where(place > (edge.received_at, edge.id))
        scans = list(session.scalars(newer.order_by(Scan.received_at, Scan.id)))
        return scans[:PAGE_SIZE][::-1], len(scans) > PAGE_SIZE, True
    if edge := session.get(Scan, visit.text("before")):
        query = query.where(place < (edge.received_at, edge.id))
    scans = list(session.scalars(query.order_by(Scan.received_at.desc(), Scan.id.desc())))
    return scans[:PAGE_SIZE], edge is not None, len(scans) > PAGE_SIZE
