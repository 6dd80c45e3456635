"""One scan as a page: its images, how they were fitted, and where they went."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from adapters.dicom.images import ImageSeries
from node.audit import account
from node.audit.pages import picture, plot, render
from node.records.columns import Json
from node.records.masks import unpack_mask
from node.records.tables import Reconstruction, Run, Scan
from node.text import Section

DIFFERENCE_GAIN = 5
_MOST_FRAMES = 32


@dataclass(frozen=True)
class View:
    """The pictures of one series. Each frame holds its number and one data URL for each caption."""

    captions: list[str]
    frames: list[tuple[int, list[str]]]
    frame_count: int
    aspect: float
    mask: str
    course: str | None
    sections: list[Section]


def report(scan: Scan, data_dir: Path) -> str:
    """The page, with pictures of the last run."""
    sections, views = [], []
    for run in reversed(scan.runs):
        sections.append(account.run_section(run))
        if run.number == scan.run:
            views = _views(run, data_dir)
        else:
            sections += [account.reconstruction_section(run, row) for row in run.reconstructions]
    return render(
        "report.html",
        scan=scan,
        overview=account.overview(scan),
        views=views,
        sections=[*sections, *account.closing_sections(scan)],
    )


def _views(run: Run, data_dir: Path) -> list[View]:
    by_series: dict[int, list[Reconstruction]] = {}
    for row in run.reconstructions:
        by_series.setdefault(row.series_index, []).append(row)
    each = max(1, _MOST_FRAMES // max(1, len(by_series)))
    return [_view(run, rows, data_dir, each) for rows in by_series.values()]


def _view(run: Run, rows: list[Reconstruction], data_dir: Path, most_frames: int) -> View:
    stacks = [ImageSeries.load(data_dir / row.file) for row in rows]
    facts = stacks[0].facts
    count, height, width = stacks[0].pixels.shape
    white = facts.window[1] / facts.scale
    captions = [("AI: " if s.facts.is_ai else "") + s.facts.provenance.method for s in stacks]
    if len(stacks) == 2:
        captions.append(f"difference × {DIFFERENCE_GAIN}")
    shown = min(count, most_frames)
    frames = []
    for index in ((np.arange(shown) + 0.5) * count / shown).astype(int):
        images = [stack.pixels[index] / (stack.facts.scale * white) for stack in stacks]
        if len(images) == 2:
            images.append(DIFFERENCE_GAIN * np.abs(images[0] - images[1]))
        frames.append((int(index) + 1, list(map(picture, images))))
    row_step, column_step = facts.frames[0].geometry.spacing
    mask = unpack_mask(rows[0].sampling)
    zoom = 1 + 1024 // max(mask.shape)  # A browser shrinks fine lines evenly, but blurs them up.
    course = rows[0].adaptation["course"]
    return View(
        captions,
        frames,
        count,
        width * column_step / (height * row_step),
        picture(mask.repeat(zoom, 0).repeat(zoom, 1)),
        plot(_course(course)) if course else None,
        [account.reconstruction_section(run, row) for row in rows],
    )


def _course(steps: list[Json]) -> Figure:
    figure = Figure((11, 2.8), layout="constrained")
    delta, gamma, fpc, rpa = figure.subplots(1, 4, width_ratios=[1.4, 1, 1, 1])
    for index, gains in enumerate(zip(*(step["delta"] for step in steps), strict=True)):
        skip, is_high = divmod(index, 2)
        name = f"{'αβ'[is_high]}{skip + 1}"
        delta.plot(gains, ".--" if is_high else ".-", color=f"C{skip}", label=name)
    if delta.lines:
        delta.legend(fontsize=8, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    for axes, name in ((gamma, "gamma"), (fpc, "fpc_loss"), (rpa, "rpa_loss")):
        axes.plot(np.array([step[name] for step in steps], float), ".-")
    for axes, title in ((delta, "δ"), (gamma, "γ"), (fpc, "FPC loss"), (rpa, "RPA loss")):
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
