"""A study as one self-contained HTML page, and its rows as CSV."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from recon_core.evaluation import figures
from recon_core.evaluation.embedding import SIGMA, TILE, embeddings
from recon_core.evaluation.metrics import Reference
from recon_core.evaluation.study import ADAPTIVE, Study
from recon_core.evaluation.tables import tables
from recon_core.files import csv_text
from recon_core.prior.catalog import PACKAGED
from recon_core.prior.files import load_model
from recon_core.runtime.device import choose_device
from recon_core.types import METHODS


def write_csv(study: Study, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for index, row in enumerate(study.rows):
            rest = asdict(row)
            cells = {"case": None, "domain": None, **rest.pop("condition")._asdict(), **rest}
            if index == 0:
                writer.writerow(cells)
            writer.writerow(map(_cell, cells.values()))


def write_html(study: Study, path: Path) -> None:
    design = study.design
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    scored = [row for row in study.rows if row.condition == study.conditions[0]]
    page = environment.get_template("report.html").render(
        design=design,
        version=version("biasrecon"),
        slices=Counter(row.domain for row in scored),
        provenances={key[0]: method.provenance for key, method in study.contenders.items()},
        left_out=[method for method in METHODS if method not in design.methods],
        has_lpips=study.lpips is not None,
        tables=tables(study),
        galleries=_galleries(study),
        error_range=figures.ERROR_RANGE,
        histories=_histories(study),
        scatter=_scatter(study),
        sigma=SIGMA,
        tile=TILE,
    )
    path.write_text(page, "utf-8")


def _cell(value: Any) -> Any:
    """A value that a spreadsheet will not take for a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return csv_text(value) if isinstance(value, str) else value


def _galleries(study: Study) -> Iterator[dict[str, Any]]:
    for domain, examples in study.examples.items():
        case = study.kept[domain][0]
        reference = Reference(case.truth, study.design.whole_image)
        top = float(np.percentile(reference.target[reference.region], 99.5))
        panels = []
        for row, outcome in examples.values():
            image = reference.aligned(outcome.image)
            error = figures.error_map(image, reference.target)
            panels.append((row, figures.picture(image, top), error))
        scan = np.array(case.measure(study.design.masks[0]).kspace[0].any(0), np.float32)
        truth, mask = figures.picture(reference.target, top), figures.picture(scan, 1)
        yield {"case": case, "truth": truth, "mask": mask, "panels": panels}


def _histories(study: Study) -> Iterator[tuple[str, str]]:
    for method in ADAPTIVE:
        by_domain = {
            domain: history
            for domain, examples in study.examples.items()
            if method in examples and (history := examples[method][1].adaptation["course"])
        }
        if by_domain:
            yield method, figures.histories(by_domain)


def _scatter(study: Study) -> str | None:
    path = study.design.model_for("dds") or PACKAGED / "score.safetensors"
    prior = load_model(path, choose_device(study.design.device)).module
    found = embeddings(prior, [case for kept in study.kept.values() for case in kept], study.cache)
    return figures.scatter(found) if found else None
