"""Where each image lies, and the order in which a viewer should show them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.plan.source import SeriesPlan, Volume
from adapters.mrd.readouts import Heads
from adapters.scan import RefusedError
from recon_core.types import Frame, Geometry, Vector

_DIRECTIONS = ("read_dir", "phase_dir", "slice_dir")
_SKEW = 0.01
# Motion correction moves a slice a little while it is measured.
_DRIFT_MM, _DRIFT_DIRECTION = 2.0, 0.1


@dataclass(frozen=True)
class Layout:
    """The frames in viewing order. `order` gives each one's place in the plan."""

    frames: tuple[Frame, ...]
    order: NDArray[np.intp]
    has_orientation: bool
    notes: tuple[str, ...]


def lay_out(plan: SeriesPlan, tick_ms: float) -> Layout:
    """Orders by repetition, stack, position along the slice normal, and cardiac phase."""
    heads, header, grid, notes = plan.source.raw.heads, plan.source.header, plan.grid, []
    central = heads[[_central_row(volume, plan) for volume in plan.volumes]]
    placements = [_placement(heads[volume.data.rows], grid.is_3d) for volume in plan.volumes]
    known = [found for found in placements if found is not None]
    depth = grid.thickness or 1.0
    if len(known) < len(placements):
        notes.append("the readouts have no usable direction vectors: the orientation is unknown")
        heights = central["idx"]["slice"] * depth * grid.z.pixels
        known = [np.vstack([[0, 0, height], np.eye(3)]) for height in heights]
    has_size = bool(grid.x.spacing and grid.y.spacing and (grid.z.spacing or not grid.is_3d))
    if not has_size:
        notes.append("the header has no usable field of view: the pixel size is unknown")
    spacing = (grid.y.spacing or 1.0, grid.x.spacing or 1.0)
    is_cine = bool(np.ptp(central["idx"]["phase"]))

    frames, keys = [], []
    normals = np.empty((0, 3))
    for head, (position, read, phase, across) in zip(central, known, strict=True):
        normal = np.cross(read, phase)
        if not (np.abs(normals @ normal) > 0.999).any():
            normals = np.vstack([normals, normal])
        stack = int(np.abs(normals @ normal).argmax())
        echo, repetition, beat = (int(head["idx"][n]) for n in ("contrast", "repetition", "phase"))
        echo_time = header.echo_times_ms[echo] if echo < len(header.echo_times_ms) else 0
        trigger = float(head["physiology_time_stamp"][0]) * tick_ms if is_cine else None
        for partition in range(grid.z.pixels):
            centre = position + (partition - grid.z.pixels // 2) * depth * across
            geometry = Geometry(
                _vector(centre), _vector(read), _vector(phase), spacing, grid.thickness
            )
            echo_time_ms = echo_time if 0 < echo_time < 1e6 else None
            frames.append(Frame(geometry, echo, repetition, beat, echo_time_ms, trigger))
            height = round(float(centre @ normals[stack]), 2)
            keys.append((repetition, stack, height, int(head["idx"]["slice"]), beat))
    if len({(*key[:3], key[4]) for key in keys}) < len(keys):
        notes.append("some slices share one position")
    order = np.lexsort(np.array(keys).T[::-1])
    is_real = has_size and all(found is not None for found in placements)
    return Layout(tuple(frames[index] for index in order), order, is_real, tuple(notes))


def _central_row(volume: Volume, plan: SeriesPlan) -> int:
    """The readout nearest the centre of k-space, which sets an image's time."""
    data, grid = volume.data, plan.grid
    return int(data.rows[np.hypot(data.y - grid.y.size // 2, data.z - grid.z.size // 2).argmin()])


def _placement(heads: Heads, is_3d: bool) -> NDArray[np.float64] | None:
    """The position and three unit directions, [4, 3]. None if they are absent or not square."""
    with np.errstate(invalid="ignore"):
        placements = np.stack([heads[name] for name in ("position", *_DIRECTIONS)], 1).astype(
            np.float64
        )
    if not (np.abs(placements) < 1e5).all():
        return None
    placements = placements[placements[:, 1].any(1)]
    if not len(placements):
        return None
    drift = np.ptp(placements, axis=0).max(1)
    if drift[0] > _DRIFT_MM or drift[1:].max() > _DRIFT_DIRECTION:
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
