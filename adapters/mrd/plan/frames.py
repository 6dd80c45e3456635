"""Where, when and how each image was measured, and the order in which a viewer shows them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.plan.source import SeriesPlan, Source, Volume
from adapters.mrd.readouts import PLACEMENT, Heads
from adapters.scan import RefusedError
from recon_core.types import Frame, Geometry, Vector

_SKEW = 0.01
_DAY_S = 86_400
# Motion correction moves a slice a little while it is measured.
MAX_DRIFT_MM, MAX_DRIFT_DIRECTION = 2.0, 0.1


@dataclass(frozen=True)
class FrameOrder:
    """The frames in viewing order. `indices` count the plan's volumes × partitions."""

    frames: tuple[Frame, ...]
    indices: NDArray[np.intp]
    has_orientation: bool
    notes: tuple[str, ...]


def lay_out(plan: SeriesPlan, tick_ms: float) -> FrameOrder:
    """Orders by repetition, stack, position along the slice normal, and cardiac phase."""
    heads, header, grid, notes = plan.source.raw.heads, plan.source.header, plan.grid, []
    central = heads[[_central_row(volume, plan) for volume in plan.volumes]]
    placements = [_placement(heads[volume.data.rows], grid.is_3d) for volume in plan.volumes]
    known = [found for found in placements if found is not None]
    depth = grid.thickness or 1.0
    if len(known) < len(placements):
        notes.append(f"{header.vendor.no_directions}: the orientation is unknown")
        heights = central["idx"]["slice"] * depth * grid.z.pixels
        known = [np.vstack([[0, 0, height], np.eye(3)]) for height in heights]
    has_size = bool(grid.x.spacing and grid.y.spacing and (grid.z.spacing or not grid.is_3d))
    if not has_size:
        notes.append("the header has no usable field of view: the pixel size is unknown")
    spacing = (grid.y.spacing or 1.0, grid.x.spacing or 1.0)

    frames, keys = [], []
    normals = np.empty((0, 3))
    acquired = _acquired(plan, central, tick_ms)
    for head, facts, (position, read, phase, across) in zip(central, acquired, known, strict=True):
        normal = np.cross(read, phase)
        if not (np.abs(normals @ normal) > 0.999).any():
            normals = np.vstack([normals, normal])
        stack = int(np.abs(normals @ normal).argmax())
        for partition in range(grid.z.pixels):
            centre = position + (partition - grid.z.pixels // 2) * depth * across
            geometry = Geometry(
                _vector(centre), _vector(read), _vector(phase), spacing, grid.thickness
            )
            frames.append(frame := Frame(geometry, **facts))
            height = round(float(centre @ normals[stack]), 2)
            keys.append(
                (frame.repetition, stack, height, head["idx"]["slice"], frame.cardiac_phase)
            )
    if len({(*key[:3], key[4]) for key in keys}) < len(keys):
        notes.append("some slices share one position")
    order = np.lexsort(np.array(keys).T[::-1])
    is_real = has_size and all(found is not None for found in placements)
    return FrameOrder(tuple(frames[index] for index in order), order, is_real, tuple(notes))


def _acquired(plan: SeriesPlan, central: Heads, tick_ms: float) -> list[dict[str, Any]]:
    """The fields of each volume's frames, but for their geometry."""
    source, header = plan.source, plan.source.header
    is_cine = bool(np.ptp(central["idx"]["phase"]))
    inversion = _counter_of(header.inversion_times_ms, source, ("set", "contrast", "repetition"))
    flip = _counter_of(header.flip_angles_deg, source, (inversion or "set",))
    fields = []
    for volume, head, elapsed_s in zip(
        plan.volumes, central, _elapsed_s(plan, tick_ms), strict=True
    ):
        counters, echo = head["idx"], int(head["idx"]["contrast"])
        echo_time = header.echo_times_ms[echo] if echo < len(header.echo_times_ms) else 0
        facts = {
            "echo": echo,
            "repetition": int(counters["repetition"]),
            "cardiac_phase": int(counters["phase"]),
            "echo_time_ms": echo_time if 0 < echo_time < 1e6 else None,
            "elapsed_s": elapsed_s,
            "inversion_time_ms": header.protocol.inversion_time_ms,
            "flip_angle_deg": header.protocol.flip_angle_deg,
        }
        if is_cine:
            facts["trigger_time_ms"] = float(head["physiology_time_stamp"][0]) * tick_ms
        if inversion:
            facts["inversion_time_ms"] = header.inversion_times_ms[counters[inversion]]
        if flip:
            facts["flip_angle_deg"] = header.flip_angles_deg[counters[flip]]
        fields.append(facts | volume.facts)
    return fields


def _counter_of(values: tuple[float, ...], source: Source, names: tuple[str, ...]) -> str | None:
    """The counter that runs through a header's list of values. The standard names none."""
    for name in names:
        if 1 < len(values) == int(source.counters[name][source.rows].max()) + 1:
            return name
    return None


def _elapsed_s(plan: SeriesPlan, tick_ms: float) -> list[float | None]:
    """From the scan's first image readout to each volume's."""
    source, kind = plan.source, plan.source.header.vendor.stamps
    stamps = source.raw.heads["acquisition_time_stamp"]
    if kind == "nothing" or not stamps[source.rows].any():
        return [None] * len(plan.volumes)
    firsts = stamps[[volume.data.rows.min() for volume in plan.volumes]].astype(float)
    elapsed = (firsts - float(stamps[source.rows[0]])) * tick_ms / 1000
    if kind == "time of day":
        elapsed %= _DAY_S
    return [seconds if 0 <= seconds < _DAY_S else None for seconds in elapsed.tolist()]


def _central_row(volume: Volume, plan: SeriesPlan) -> int:
    """The readout nearest the centre of k-space, which sets an image's time."""
    data, grid = volume.data, plan.grid
    return int(data.rows[np.hypot(data.y - grid.y.size // 2, data.z - grid.z.size // 2).argmin()])


def _placement(heads: Heads, is_3d: bool) -> NDArray[np.float64] | None:
    """The position and three unit directions, [4, 3]. None if they are absent or not square."""
    with np.errstate(invalid="ignore"):
        placements = np.stack([heads[name] for name in PLACEMENT], 1).astype(np.float64)
    if not (np.abs(placements) < 1e5).all():
        return None
    placements = placements[placements[:, 1].any(1)]
    if not len(placements):
        return None
    drift = np.ptp(placements, axis=0).max(1)
    if drift[0] > MAX_DRIFT_MM or drift[1:].max() > MAX_DRIFT_DIRECTION:
        raise RefusedError(
            "the counters do not describe the scan: the readouts of one image differ in position "
            "or direction, as with uncounted slices or rotating blades"
        )
    position, read, phase, across = placements[len(placements) // 2]
    axes = np.array([read, phase, across] if is_3d else [read, phase])
    if not np.allclose(axes @ axes.T, np.eye(len(axes)), atol=2 * _SKEW):
        return None
    read = read / np.linalg.norm(read)
    phase = phase - read * (phase @ read)
    phase /= np.linalg.norm(phase)
    normal = np.cross(read, phase)
    return np.array([position, read, phase, -normal if normal @ across < 0 else normal])


def _vector(values: NDArray[np.float64]) -> Vector:
    x, y, z = values.tolist()
    return x, y, z
