"""A stored series as `static/viewer.js` reads it: one line of JSON, then the 16-bit pixels."""

import json
from itertools import pairwise
from statistics import median

from adapters.dicom.images import ImageSeries
from node.audit import pictures
from node.audit.making import finishing_of
from node.records.columns import Json
from recon_core.types import Frame

USUAL_FRAME_MS = 100
MIN_FRAME_MS = 16


def viewer_stack(images: ImageSeries) -> tuple[bytes, memoryview]:
    facts = images.facts
    _, rows, columns = images.pixels.shape
    slices: dict[object, list[Json]] = {}
    for index, frame in enumerate(facts.frames):
        geometry = frame.geometry
        place = tuple(round(part, 2) for part in (*geometry.centre, *geometry.row_dir))
        sides = pictures.side_letters(geometry) if facts.has_orientation else ["?"] * 4
        slices.setdefault(place, []).append({"index": index, "sides": sides, "note": _note(frame)})
    description = {
        "caption": pictures.caption(facts),
        "is_ai": facts.is_ai,
        "rows": rows,
        "columns": columns,
        "aspect": pictures.aspect(images),
        "scale": facts.scale,
        "offset": facts.offset,
        "steps": finishing_of(facts),
        "window": facts.window,
        "frame_ms": _frame_ms(facts.frames),
        "slices": list(slices.values()),
    }
    line = json.dumps(description)
    # The browser can view the pixels in place only if they start at an even byte.
    line += "\n" if len(line) % 2 else " \n"
    return line.encode(), images.pixels.astype("<u2", order="C", copy=False).data.cast("B")


def _note(frame: Frame) -> str:
    if frame.trigger_time_ms is not None:
        return f"{frame.trigger_time_ms:.0f} ms"
    if frame.b_value is not None:
        return f"b = {frame.b_value:g}"
    return f"{frame.elapsed_s:.1f} s" if frame.repetition and frame.elapsed_s else ""


def _frame_ms(frames: tuple[Frame, ...]) -> float:
    """A heart beats at its own pace. Anything else plays at the usual one."""
    first = [frame for frame in frames if frame.geometry == frames[0].geometry]
    times = sorted({frame.trigger_time_ms for frame in first if frame.trigger_time_ms is not None})
    steps = [later - earlier for earlier, later in pairwise(times)]
    return max(MIN_FRAME_MS, median(steps)) if steps else USUAL_FRAME_MS
