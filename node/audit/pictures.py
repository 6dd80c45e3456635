"""Stored images as a page shows them, in the console and in the audit's report."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adapters.dicom.images import ImageSeries, SeriesFacts
from node.records.tables import Reconstruction, Run
from recon_core.types import Geometry, Vector

# A direction's smaller parts get a letter too, from about 15° on.
_MIN_OBLIQUE_PART = 0.25
_METHOD_TITLES = {
    "biasrecon": "BiasRecon",
    "sense": "SENSE",
    "dds": "DDS",
    "tv": "total variation",
    "convdecoder": "ConvDecoder",
    "modl": "MoDL",
}


def series_of(run: Run) -> list[list[Reconstruction]]:
    """For each series, what each method made of it. The main method comes first."""
    by_index: dict[int, list[Reconstruction]] = {}
    for row in run.reconstructions:
        by_index.setdefault(row.series_index, []).append(row)
    return list(by_index.values())


def method_title(method: str) -> str:
    return _METHOD_TITLES.get(method, method)


def caption(facts: SeriesFacts) -> str:
    return f"{'AI' if facts.is_ai else 'Conventional'}: {method_title(facts.provenance.method)}"


def aspect(images: ImageSeries) -> float:
    """An image's width over its height, in millimetres."""
    _, rows, columns = images.pixels.shape
    row_step, column_step = images.facts.frames[0].geometry.spacing
    return float(columns * column_step / (rows * row_step))


def brightness(images: ImageSeries, index: int, window_of: SeriesFacts) -> NDArray[np.floating]:
    """One image through a series' window, with 0 for black and 1 for white."""
    centre, width = window_of.window
    values = images.pixels[index] / np.float32(images.facts.scale) + images.facts.offset
    stored = (values - window_of.offset) * window_of.scale
    return (stored - centre) / width + 0.5


def side_letters(geometry: Geometry) -> list[str]:
    """Which way the patient lies at an image's top, right, bottom and left."""
    down, right = geometry.column_dir, geometry.row_dir
    return [_letters(down, -1), _letters(right, 1), _letters(down, 1), _letters(right, -1)]


def _letters(direction: Vector, sign: int) -> str:
    parts = sorted(zip(direction, ("RL", "AP", "FH"), strict=True), key=lambda p: -abs(p[0]))
    return "".join(
        ends[int(sign * part > 0)] for part, ends in parts if abs(part) > _MIN_OBLIQUE_PART
    )


def to_png(values: NDArray[np.floating] | NDArray[np.bool_], aspect: float | None = None) -> bytes:
    """Grey values from 0 to 1, pixel for pixel, or stretched to a width over height of `aspect`."""
    image = Image.fromarray(np.rint(255 * values.astype(np.float32).clip(0, 1)).astype(np.uint8))
    if aspect:
        longest = max(image.size)
        size = (longest * min(aspect, 1), longest / max(aspect, 1))
        image = image.resize((max(1, round(size[0])), max(1, round(size[1]))))
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()
