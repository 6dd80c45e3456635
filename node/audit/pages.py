"""What the HTML pages share. A page is one file that loads nothing."""

import io
from base64 import b64encode

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from node.text import as_text


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("node.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = as_text
    return environment.get_template(template).render(values)


def picture(values: NDArray[np.floating] | NDArray[np.bool_]) -> str:
    """A data URL of grey values from 0 to 1, pixel for pixel."""
    file = io.BytesIO()
    grey = np.rint(255 * values.astype(np.float32).clip(0, 1)).astype(np.uint8)
    Image.fromarray(grey).save(file, "png")
    return _data_url(file)


def plot(figure: Figure) -> str:
    """A data URL of a figure."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return _data_url(file)


def _data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + b64encode(png.getvalue()).decode()
