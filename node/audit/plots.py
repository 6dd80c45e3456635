"""The plots of a fit and of drift, as PNG files that suit a light page and a dark one."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from sqlalchemy import Row

from node.records.columns import Json
from node.records.outliers import MEASURES

_INK, _ACCENT, _ALARM = "#738193", "#1b93a3", "#dd4b3e"
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], _INK
    ),
    "axes.prop_cycle": cycler("color", [_ACCENT, "#cf8a1b", "#8a6fd1", "#4a9d5b"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.color": _INK,
    "grid.alpha": 0.2,
}
_WHOLE_MARKERS: dict[str, Any] = {"clip_on": False, "in_layout": False}
_FIT_TITLES = {"delta": "δ", "gamma": "γ", "fpc_loss": "FPC loss", "rpa_loss": "RPA loss"}
_turn = threading.Lock()


def fit_curves(adaptation: Json) -> dict[str, np.ndarray]:
    """What changed during a fit, each as [steps] or [steps, gains]. A short fit has nothing."""
    steps = adaptation["course"]
    curves = {name: np.array([step[name] for step in steps], float) for name in _FIT_TITLES}
    return {name: curve for name, curve in curves.items() if _changes(curve)}


def _changes(curve: np.ndarray) -> bool:
    return any(len(np.unique(line[np.isfinite(line)])) > 1 for line in np.atleast_2d(curve.T))


def fit_png(curves: dict[str, np.ndarray]) -> bytes:
    with _figure(11, 2.6) as figure:
        panels = figure.subplots(1, len(_FIT_TITLES))
        for axes in panels[len(curves) :]:
            axes.set_axis_off()
        for axes, (name, curve) in zip(panels, curves.items(), strict=False):
            if name == "delta":
                for band, label in enumerate(("α, low band", "β, high band")):
                    lines = axes.plot(curve[:, band::2], ".-", color=f"C{band}", alpha=0.6)
                    lines[0].set_label(label)
                axes.legend(fontsize=8, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
            else:
                axes.plot(curve, ".-")
            axes.set(title=_FIT_TITLES[name], xlabel="step")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _to_png(figure)


def drift_png(points: Sequence[Row[Any]]) -> bytes:
    """One panel for each measure that these reconstructions have."""
    local = [point.received_at.astimezone().replace(tzinfo=None) for point in points]
    times = np.array(local, "datetime64[ms]")
    values = {name: np.array([getattr(p, name) for p in points], float) for name in MEASURES}
    names = [name for name in MEASURES if np.isfinite(values[name]).any()] or [*MEASURES][:1]
    size = 9 if len(points) < 100 else 5
    columns = min(2, len(names))
    rows = -(-len(names) // columns)
    with _figure(9.5, 2.1 * rows) as figure:
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, columns, number)
            is_odd = np.array([name in point.outliers for point in points])
            axes.plot(times[~is_odd], values[name][~is_odd], ".", markersize=size, **_WHOLE_MARKERS)
            axes.plot(times[is_odd], values[name][is_odd], "X", color=_ALARM, **_WHOLE_MARKERS)
            axes.set_title(MEASURES[name].title)
            axes.set_ylim(0, 1.15 * np.nanmax(values[name], initial=0) or 1)
            margin = max((times.max() - times.min()) / 25, np.timedelta64(5, "s"))
            axes.set_xlim(times.min() - margin, times.max() + margin)
            axes.xaxis.set_major_locator(days := AutoDateLocator(minticks=3, maxticks=8))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(days))
        return _to_png(figure)


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    """matplotlib's style and fonts are shared, so threads draw in turn."""
    with _turn, matplotlib.rc_context(_STYLE):
        yield Figure((width, height), layout="constrained")


def _to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150, transparent=True)
    return file.getvalue()
