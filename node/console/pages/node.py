"""Node: health, queue, disk, destinations, scanners and drift."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from http import HTTPStatus
from typing import Any

from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException
from starlette.responses import Response

from adapters.scan import Scanner
from node.audit.drift import trends
from node.audit.plots import drift_png
from node.console.visit import Visit
from node.monitoring import checks
from node.monitoring.alerts import Alert, Recipient
from node.monitoring.status import take_status
from node.records import outliers
from node.records.search import Filter
from node.records.tables import Delivery, Run, Scan
from node.settings.file import Settings
from node.settings.intake import ScannerEntry
from node.settings.scanners import MARKS, conventions_for, entry_for

RECENT_DAYS, PLOTTED_DAYS = 30, 365
MAX_SCANNERS = 30


@dataclass(frozen=True)
class KnownScanner:
    name: str
    marks: str
    is_verified: bool
    needs_check: bool
    fft_sign: int
    last_scan_at: datetime | None


def show(visit: Visit) -> Response:
    status = take_status(visit.settings, visit.database)
    scanners, protocols, errors = [], [], {}
    if status.scans:  # Else the database is away, which is what this page must be able to say.
        with visit.database.read() as session:
            scanners = _scanners(session, visit.settings)
            protocols = _protocols(session)
            failing = select(Delivery.destination, func.max(Delivery.error))
            failing = failing.where(Delivery.state == "pending").group_by(Delivery.destination)
            errors = {name: error for name, error in session.execute(failing) if error}
    wanted = visit.text("scanner"), visit.text("protocol")
    plotted = next((row for row in protocols if (row.scanner, row.protocol) == wanted), None)
    return visit.page(
        "node.html",
        status=status,
        settings=visit.settings,
        errors=errors,
        scanners=scanners,
        protocols=protocols,
        plotted=plotted or next(iter(protocols), None),
        recent_days=RECENT_DAYS,
        rule=outliers,
    )


def drift_plot(visit: Visit) -> Response:
    scanner, protocol = (str(visit.fields.get(name, "")) for name in ("scanner", "protocol"))
    since = date.today() - timedelta(PLOTTED_DAYS)
    exactly = Scan.scanner == scanner, Scan.protocol == protocol
    with visit.database.read() as session:
        found = trends(session, Filter(since=since), *exactly)
    if not found:
        raise HTTPException(HTTPStatus.NOT_FOUND, "no reconstructed scan matches")
    newest = max(found, key=lambda trend: trend.points[-1].received_at)
    return Response(drift_png(newest.points), media_type="image/png")


def test_peer(visit: Visit) -> Response:
    """Runs what `biasrecon check` runs for one destination, or for the worklist."""
    name = visit.text("destination")
    wanted = (f"destination {name}", f"commitment by {name}") if name else ("worklist",)
    attempts = {title: run for title, run in checks.checks(visit.settings) if title in wanted}
    if not attempts:
        raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such peer")
    visit.audit("tested", {"peer": wanted[0]})
    for title, run in attempts.items():
        try:
            visit.tell(f"{title}: {run()}")
        except checks.FAULTS as fault:
            visit.tell(f"{title} failed: {fault}", "bad")
            break
    return visit.redirect("/node")


def test_alert(visit: Visit) -> Response:
    visit.audit("tested", {"peer": "notifications"})
    alert = Alert("A test", "An admin asked for this test. Nothing is wrong.", is_over=True)
    for number, entry in enumerate(visit.settings.notifications, 1):
        recipient = Recipient(entry, visit.settings)
        if recipient.send(alert):
            visit.tell(f"Sent a test to recipient {number} ({recipient.service})")
        else:
            cause = "the node's log has the cause"
            visit.tell(f"Recipient {number} ({recipient.service}) failed; {cause}", "bad")
    return visit.redirect("/node")


def _scanners(session: Session, settings: Settings) -> list[KnownScanner]:
    """Those that have sent a scan, the latest first, then those that are only configured."""
    last_at = func.max(Scan.received_at)
    latest = select(Scan.scanner, last_at).where(Scan.scanner != "").group_by(Scan.scanner)
    found, entries = [], list(settings.scanners)
    for name, at in session.execute(latest.order_by(last_at.desc()).limit(MAX_SCANNERS)).all():
        details = select(Scan.scanner_details).where(Scan.scanner == name, Scan.received_at == at)
        scanner = Scanner(**session.scalar(details.limit(1)) or {})
        found.append(_known(settings, name, scanner, at))
        entries = [entry for entry in entries if entry != entry_for(settings.scanners, scanner)]
    return found + [_known(settings, entry.name, _described_by(entry), None) for entry in entries]


def _described_by(entry: ScannerEntry) -> Scanner:
    return Scanner(**{mark: getattr(entry, mark) for mark in MARKS})


def _known(settings: Settings, name: str, scanner: Scanner, at: datetime | None) -> KnownScanner:
    entry = entry_for(settings.scanners, scanner)
    return KnownScanner(
        name,
        ", ".join(f"{mark} {getattr(scanner, mark)}" for mark in MARKS if getattr(scanner, mark)),
        bool(entry and entry.orientation_verified),
        bool(scanner.vendor) or at is None,
        conventions_for(settings.scanners, scanner).fft_sign,
        at,
    )


def _protocols(session: Session) -> list[Row[Any]]:
    """The scanners and protocols of late. Those with outliers come first, then the commonest."""
    count, odd = func.count().label("scans"), func.count().filter(Run.has_outlier).label("outliers")
    # With both ends, SQLite goes by the index of times and not through all scans.
    recent = Filter(since=date.today() - timedelta(RECENT_DAYS), until=date.today())
    query = (
        select(Scan.scanner, Scan.protocol, count, odd)
        .join(Run, (Run.scan_id == Scan.id) & (Run.number == Scan.run))
        .where(*recent.conditions(), Run.reconstructions.any())
        .group_by(Scan.protocol, Scan.scanner)
    )
    return sorted(session.execute(query), key=lambda row: (-row.outliers, -row.scans))
