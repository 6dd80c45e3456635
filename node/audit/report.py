"""One scan as a page: its images, how they were fitted, and where they went."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from node.audit import account, pictures
from node.audit.making import finishing_of, making_of
from node.audit.pages import data_url, render
from node.audit.plots import fit_curves, fit_png
from node.records.images import load_images
from node.records.masks import unpack_mask
from node.records.tables import Reconstruction, Run, Scan
from node.text import TextTable

DIFFERENCE_GAIN = 5
_MAX_FRAMES = 32


@dataclass(frozen=True)
class View:
    """The pictures of one series. Each frame holds its number and one data URL for each caption."""

    captions: list[str]
    frames: list[tuple[int, list[str]]]
    frame_count: int
    aspect: float
    mask: str
    making: list[str]
    fit: str | None
    sections: list[TextTable]


def report(scan: Scan, data_dir: Path) -> str:
    """The page, with pictures of the last run."""
    sections, views = [], []
    for run in reversed(scan.runs):
        sections.append(account.run_section(run))
        if run.number == scan.run:
            series = pictures.series_of(run)
            each = max(1, _MAX_FRAMES // max(1, len(series)))
            views = [_view(run, rows, data_dir, each) for rows in series]
        else:
            sections += [account.reconstruction_section(run, row) for row in run.reconstructions]
    return render(
        "report.html",
        scan=scan,
        overview=account.overview(scan),
        views=views,
        sections=[*sections, *account.closing_sections(scan)],
    )


def _view(run: Run, rows: list[Reconstruction], data_dir: Path, max_frames: int) -> View:
    stacks = [load_images(data_dir, row) for row in rows]
    first = stacks[0]
    captions = [pictures.caption(stack.facts) for stack in stacks]
    if len(stacks) == 2:
        captions.append(f"difference × {DIFFERENCE_GAIN}")
    count = len(first.pixels)
    shown = min(count, max_frames)
    frames = []
    for index in ((np.arange(shown) + 0.5) * count / shown).astype(int):
        images = [pictures.brightness(stack, index, first.facts) for stack in stacks]
        if len(images) == 2:
            images.append(DIFFERENCE_GAIN * np.abs(images[0] - images[1]))
        frames.append((int(index) + 1, [data_url(pictures.to_png(image)) for image in images]))
    mask = unpack_mask(rows[0].sampling)
    zoom = 1 + 1024 // max(mask.shape)  # A browser shrinks fine lines evenly, but blurs them up.
    curves = fit_curves(rows[0].adaptation)
    return View(
        captions,
        frames,
        count,
        pictures.aspect(first),
        data_url(pictures.to_png(mask.repeat(zoom, 0).repeat(zoom, 1))),
        list(filter(None, [*making_of(rows), finishing_of(first.facts)])),
        data_url(fit_png(curves)) if curves else None,
        [account.reconstruction_section(run, row) for row in rows],
    )
