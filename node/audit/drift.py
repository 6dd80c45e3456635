"""δ, γ, noise and held-out error over time, for each scanner and protocol."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from node.audit.pages import plot, render
from node.records import outliers
from node.records.outliers import MEASURES
from node.records.search import Filter
from node.records.tables import Reconstruction, Run, Scan
from node.text import Section

MOST_PLOTS = 40
_WHOLE_MARKERS = {"clip_on": False, "in_layout": False}


@dataclass(frozen=True)
class Trend:
    """The reconstructions of one scanner and protocol by one method, oldest first."""

    scanner: str
    protocol: str
    method: str
    points: list[Row[Any]]

    @property
    def outliers(self) -> list[Row[Any]]:
        return [point for point in self.points if point.outliers]


def trends(session: Session, chosen: Filter) -> list[Trend]:
    """From each scan's last run. Those with outliers come first, then the longest."""
    scan = Scan.id, Scan.received_at, Scan.scanner, Scan.protocol
    names = "method", "series_index", "outliers", *MEASURES
    points = (
        select(*scan, *(getattr(Reconstruction, name) for name in names))
        .join(Run, (Run.scan_id == Scan.id) & (Run.number == Scan.run))
        .join(Reconstruction)
        .where(*chosen.conditions(), Reconstruction.method == Run.settings["method"].as_string())
        .order_by(Scan.received_at)
    )
    groups = defaultdict(list)
    for point in session.execute(points):
        groups[point.scanner, point.protocol, point.method].append(point)
    found = [Trend(*key, points) for key, points in groups.items()]
    return sorted(found, key=lambda trend: (not trend.outliers, -len(trend.points)))


def outlier_table(found: list[Trend]) -> Section:
    rows = [
        (p.id, p.received_at, p.scanner, p.protocol, p.series_index + 1, _what_stands_out(p))
        for trend in found
        for p in trend.outliers
    ]
    header = "Scan", "Received", "Scanner", "Protocol", "Series", "Stands out"
    return Section("Outliers", sorted(rows, reverse=True), header)


def drift_page(found: list[Trend]) -> str:
    return render(
        "drift.html",
        outliers=outlier_table(found),
        plots=[(trend, plot(_figure(trend))) for trend in found[:MOST_PLOTS]],
        left_out=len(found[MOST_PLOTS:]),
        rule=outliers,
    )


def _what_stands_out(point: Row[Any]) -> str:
    return ", ".join(f"{MEASURES[n].title} {getattr(point, n):.3g}" for n in point.outliers)


def _figure(trend: Trend) -> Figure:
    figure = Figure((11, 4.2), layout="constrained")
    local = [point.received_at.astimezone().replace(tzinfo=None) for point in trend.points]
    times = np.array(local, "datetime64[ms]")
    panels = figure.subplots(2, 2, sharex=True).flat
    for axes, (name, measure) in zip(panels, MEASURES.items(), strict=True):
        values = np.array([getattr(point, name) for point in trend.points], float)
        is_odd = np.array([name in point.outliers for point in trend.points])
        axes.plot(times[~is_odd], values[~is_odd], ".", color="C0", markersize=5, **_WHOLE_MARKERS)
        axes.plot(times[is_odd], values[is_odd], "x", color="C3", **_WHOLE_MARKERS)
        axes.set_title(measure.title, loc="left", fontsize=11)
        axes.set_ylim(0, 1.15 * np.nanmax(values, initial=0) or 1)
        if np.isnan(values).all():
            axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
            axes.set_yticks([])
        axes.xaxis.set_major_locator(days := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(days))
    return figure
