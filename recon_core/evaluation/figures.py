"""The report's pictures, each as a data URL."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import image as images
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recon_core.evaluation.cases import Magnitude
from recon_core.evaluation.embedding import Embedding

ERROR_RANGE = 0.15
STYLE: Any = {"text.parse_math": False, "font.size": 9, "figure.constrained_layout.use": True}


def picture(image: Magnitude, top: float, colours: str = "gray") -> str:
    file = io.BytesIO()
    images.imsave(file, image, vmin=0, vmax=top, cmap=colours, format="png")
    return _url(file)


def error_map(image: Magnitude, truth: Magnitude) -> str:
    return picture(np.abs(image - truth), ERROR_RANGE, "inferno")


@rc_context(STYLE)
def histories(by_domain: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """α, β and γ over the steps, with a row for each domain."""
    figure = Figure((11, 0.4 + 2.1 * len(by_domain)))
    grid = figure.subplots(len(by_domain), 3, sharex=True, sharey="col", squeeze=False)
    for row, (domain, history) in zip(grid, by_domain.items(), strict=True):
        steps = np.arange(1, len(history) + 1)
        delta = np.array([step["delta"] for step in history]).reshape(len(history), -1, 2)
        labels = [f"skip {skip + 1}" for skip in range(delta.shape[1])]
        for band in (0, 1):
            row[band].plot(steps, delta[..., band], ".-", markersize=2, label=labels)
        row[2].plot(steps, [step["gamma"] for step in history], "k.-", markersize=2)
        row[0].set_ylabel(domain)
    titles = ("α, the low band's gain", "β, the high band's gain", "γ, the data's weight")
    for top, bottom, title in zip(grid[0], grid[-1], titles, strict=True):
        top.set_title(title)
        bottom.set_xlabel("step")
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper")
    return _render(figure)


@rc_context(STYLE)
def scatter(embeddings: Sequence[Embedding]) -> str:
    """A column for each skip and a row for each band."""
    figure = Figure((11, 6.4))
    grid = figure.subplots(2, len(embeddings) // 2, squeeze=False)
    names = list(dict.fromkeys(embeddings[0].domains))
    for axes, item in zip(grid.T.flat, embeddings, strict=True):
        domains = np.array(item.domains)
        dots = [axes.scatter(*item.points[domains == name].T, s=9) for name in names]
        apart = "" if np.isnan(item.silhouette) else f", silhouette {item.silhouette:.2f}"
        axes.set(title=f"skip {item.skip}, {item.band} band{apart}", xticks=[], yticks=[])
    figure.legend(dots, names, loc="outside right upper")
    return _render(figure)


def _render(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    return _url(file)


def _url(file: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
