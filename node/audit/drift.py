"""δ, γ, noise and held-out error over time, for each scanner and protocol."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, select
from sqlalchemy.orm import Session

from node.audit.pages import data_url, render
from node.audit.plots import drift_png
from node.records import outliers
from node.records.outliers import MEASURES
from node.records.search import Filter
from node.records.tables import Reconstruction, Run, Scan
from node.text import TextTable

MAX_PLOTS = 40


@dataclass(frozen=True)
class Trend:
    """The reconstructions of one scanner and protocol by one method, oldest first."""

    scanner: str
    protocol: str
    method: str
    points: list[Row[Any]]

    @property
    def outliers(self) -> list[Row[Any]]:
        return [point for point in self.points if point.outliers or point.dead_channels]


def trends(session: Session, chosen: Filter, *more: ColumnElement[bool]) -> list[Trend]:
    """From each scan's last run. Those with outliers come first, then the longest."""
    scan = Scan.id, Scan.received_at, Scan.scanner, Scan.protocol
    names = "method", "series_index", "outliers", *MEASURES
    dead_channels = Run.settings["dead_channels"].label("dead_channels")
    points = (
        select(*scan, dead_channels, *(getattr(Reconstruction, name) for name in names))
        .join(Run, (Run.scan_id == Scan.id) & (Run.number == Scan.run))
        .join(Reconstruction)
        .where(*chosen.conditions(), Reconstruction.method == Run.settings["method"].as_string())
        .where(*more)
        .order_by(Scan.received_at)
    )
    groups = defaultdict(list)
    for point in session.execute(points):
        groups[point.scanner, point.protocol, point.method].append(point)
    found = [Trend(*key, points) for key, points in groups.items()]
    return sorted(found, key=lambda trend: (not trend.outliers, -len(trend.points)))


def outlier_table(found: list[Trend]) -> TextTable:
    rows = [
        (p.id, p.received_at, p.scanner, p.protocol, p.series_index + 1, _what_stands_out(p))
        for trend in found
        for p in trend.outliers
    ]
    header = "Scan", "Received", "Scanner", "Protocol", "Series", "Stands out"
    return TextTable("Outliers", sorted(rows, reverse=True), header)


def drift_page(found: list[Trend]) -> str:
    return render(
        "drift.html",
        outliers=outlier_table(found),
        plots=[(trend, data_url(drift_png(trend.points))) for trend in found[:MAX_PLOTS]],
        left_out=len(found[MAX_PLOTS:]),
        rule=outliers,
    )


def _what_stands_out(point: Row[Any]) -> str:
    found = [f"{MEASURES[name].title} {getattr(point, name):.3g}" for name in point.outliers]
    return ", ".join(found + [f"no signal from {name}" for name in point.dead_channels or ()])
