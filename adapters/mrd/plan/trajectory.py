"""The planner of radial and spiral scans, as 2D slices or as stacks of them."""

import math
from dataclasses import replace

import numpy as np

from adapters.mrd.header.encoding import EncodingSpace, Space
from adapters.mrd.plan import checks, spokes
from adapters.mrd.plan.cartesian import check_size, evidence_of, split_series, split_volumes
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.grid import Axis, Grid, grid_of, kept_samples, partition_axis, with_pixels
from adapters.mrd.plan.repairs import repair_stack
from adapters.mrd.plan.screening import screen
from adapters.mrd.plan.source import Floats, Placed, SeriesPlan, Source, Volume
from adapters.mrd.readouts import LINE, PARTITION, Rows, group_by
from adapters.scan import IncompleteError, RefusedError

UNKNOWN = "the trajectory cannot be known"
PROPELLER = "PROPELLER (BLADE) scans are not supported"
# How far the trajectory's reach may differ from that of the encoded matrix.
_MIN_REACH, _MAX_REACH = 0.7, 1.2
_MAX_GAP_DEG, _MAX_GAP_RATIO = 45, 4


def plan_trajectory(source: Source) -> list[SeriesPlan]:
    source = repair_stack(screen(source, find_spikes=False))
    source = source.noting(*checks.check_counters(source))
    plans: list[SeriesPlan] = []
    for label, rows in split_series(source):
        plans.append(_plan_series(source, rows, label, plans[0].grid if plans else None))
    return plans


def _plan_series(source: Source, rows: Rows, label: str, earlier: Grid | None) -> SeriesPlan:
    """With the plane of any `earlier` series, so that they can share their maps."""
    heads = source.raw.heads
    checks.require_one_length(heads, rows)
    checks.one_value(heads["trajectory_dimensions"][rows], "trajectory dimensions")
    parts = split_volumes(source, rows)
    z, thickness = partition_axis(source.encoding, heads[rows])
    stacks = [_by_partition(source, part, z) for part in parts]
    if len({stack.shape for stack in stacks}) > 1:
        raise IncompleteError(f"{STOPPED}: its images differ in their number of readouts")
    indices = source.counters[PARTITION][stacks[0][:, 0]].astype(np.intp) + z.offset
    centre = int(np.abs(indices - z.size // 2).argmin())
    paths = [_points(source, stack, centre) for stack in stacks]
    _check_coverage(source, stacks[-1][centre], paths[-1])

    width = 0.0
    if all(map(spokes.are_spokes, paths)):
        source, paths, width = _correct_spokes(source, stacks, paths, centre)
    x, y = (earlier.x, earlier.y) if earlier else _plane(source, width)
    grid = grid_of(x, y, z, thickness, len(kept_samples(heads[rows[0]])))
    check_size(source, grid, len(parts))

    volumes = []
    for stack, points in zip(stacks, paths, strict=True):
        partitions = source.counters[PARTITION][stack.ravel()].astype(np.intp) + z.offset
        placed = Placed(stack.ravel(), np.tile(np.arange(stack.shape[1]), len(stack)), partitions)
        mask = np.ones((stack.shape[1], z.size), bool)
        volumes.append(Volume(placed, mask, points=(x.size * points).astype(np.float32)))
    return SeriesPlan(source, label, grid, "embedded", tuple(volumes), (*source.notes, *grid.notes))


def _correct_spokes(
    source: Source, stacks: list[Rows], paths: list[Floats], centre: int
) -> tuple[Source, list[Floats], float]:
    """By each slice's first image. Also the width of the object in pixels."""
    heads, width, corrected = source.raw.heads, 0.0, []
    kept, phases = kept_samples(heads[stacks[0][0, 0]]), np.zeros(len(heads))
    errors: dict[int, spokes.GradientErrors] = {}
    for stack, points in zip(stacks, paths, strict=True):
        if (number := source.counters["slice"][stack[0, 0]]) not in errors:
            data = source.raw.samples(stack[centre])[..., kept]
            errors[number] = spokes.gradient_errors(points, data)
            width = max(width, spokes.object_width(points, data))
        corrected.append(errors[number].true_points(points))
        phases[stack] = errors[number].phases(points)
    if delay := np.abs([each.delay for each in errors.values()]).max():
        source = source.noting(f"gradient delays of up to {delay:.1f} samples were corrected")
    if phase := np.abs(phases).max():
        note = f"spokes were freed of phases of up to {phase:.2f} rad"
        source = source.noting(note, raw=spokes.Rephased(heads, source.raw, phases))
    return source, corrected, width


def _by_partition(source: Source, rows: Rows, z: Axis) -> Rows:
    """[partitions, readouts] of one image."""
    counters = source.counters
    rows = rows[np.lexsort([counters[name][rows] for name in (LINE, "average")])]
    partitions = [own for _, own in group_by(rows, counters[PARTITION])]
    if len(partitions) <= z.high - z.low or len(set(map(len, partitions))) > 1:
        if (source.encoding.acceleration or (1, 1))[1] > 1:
            raise RefusedError("a stack that is accelerated across its partitions is not supported")
        raise IncompleteError(f"{STOPPED}: some partitions lack readouts")
    return np.array(partitions)


def _points(source: Source, stack: Rows, centre: int) -> Floats:
    """Of the kept samples of one partition, [readouts, samples, 2], in cycles per pixel."""
    head = source.raw.heads[stack[0, 0]]
    if len(kept := kept_samples(head)) < 2:
        raise RefusedError("the readouts discard all but one of their samples")
    if head["trajectory_dimensions"] < 2:
        if not source.spokes:
            raise RefusedError(
                f"{UNKNOWN}: the scan is not Cartesian and stores none; "
                "for a radial scan, give `spokes` in a rule"
            )
        return spokes.ruled_points(source, stack[centre])[:, kept]
    stored = source.stored.trajectories(stack[centre])[:, kept]
    if not (np.abs(stored) < 1e9).all():
        raise RefusedError(f"{UNKNOWN}: the stored one holds NaN or infinity")
    stored = stored.astype(float)
    # A third column that is never negative holds density weights, which the solver does not need.
    third, plane = stored[..., 2:3], stored[..., :2]
    is_level = not np.ptp(third, axis=1).any() and (len(stack) > 1 or not third.any())
    if (third < 0).any() and not is_level:
        raise RefusedError("trajectories that leave their plane are not supported")
    for other in stack[[0, -1, (centre + 1) % len(stack)]]:
        found = source.stored.trajectories(other)[:, kept, :2]
        if not np.allclose(found, plane, atol=1e-4 * np.abs(plane).max()):
            raise RefusedError("a stack whose partitions differ in their angles is not supported")
    points = plane * _unit(
        source.encoding, np.linalg.norm(plane, axis=2).max(), np.abs(plane).max()
    )
    misses = np.linalg.norm(points, axis=2).min(1) * source.encoding.encoded.matrix[0] > 3
    if misses.mean() > 0.2:
        raise RefusedError(f"{PROPELLER}, nor others whose readouts miss the centre of k-space")
    return points


def _unit(encoding: EncodingSpace, radius: float, along_an_axis: float) -> Floats:
    """Cycles per pixel in a stored unit, for each axis. The standard names none."""
    size, (width, height, _) = encoding.encoded.matrix[0], encoding.encoded.fov
    aspect = np.array([1, width / height if width and height else 1])
    units = [np.ones(2), aspect / size]  # as stored, and cycles per field of view
    if width:
        units.append(np.full(2, width / size / 1000))  # cycles per metre
    if 0 < encoding.recon.fov[0] < width:
        units.append(aspect / size * width / encoding.recon.fov[0])
    # The reach is the radius of a disc, or the half-width of a square.
    reaches = 2 * np.outer([unit[0] for unit in units], [radius, along_an_axis])
    unit, shape = divmod(int(np.abs(reaches - 1).argmin()), 2)
    if not _MIN_REACH <= reaches[unit, shape] <= _MAX_REACH:
        raise RefusedError(
            f"{UNKNOWN}: it reaches {radius:.4g}, which fits no unit for a matrix of {size}"
        )
    return units[unit]


def _check_coverage(source: Source, rows: Rows, points: Floats) -> None:
    """The last image must reach the header's last line, and leave no wedge of k-space empty."""
    lines, limit = np.unique(source.counters[LINE][rows]), source.encoding.limits.get(LINE)
    steps = np.unique(np.diff(lines))
    ended = evidence_of(source).ended
    if len(steps) > 1:
        is_short = not ended
    else:
        step = int(steps[0]) if len(steps) else 1
        is_short = bool(
            limit and int(lines[-1]) + step <= limit.maximum and (len(steps) or not ended)
        )
    ends = points[:, [0, -1]].reshape(-1, 2)
    radii = np.linalg.norm(ends, axis=1)
    angles = np.sort(np.degrees(np.arctan2(*ends[radii >= radii.max() / 4].T)))
    gap = np.diff(angles, append=angles[0] + 360).max()
    if is_short or ended is False or gap > max(_MAX_GAP_DEG, _MAX_GAP_RATIO * 360 / len(angles)):
        raise IncompleteError(f"{STOPPED}: its last image ends after {len(rows)} readouts")


def _plane(source: Source, object_width: float) -> tuple[Axis, Axis]:
    """A square that holds the view and the object. Without `object_width`, the encoded one."""
    encoded, recon = source.encoding.encoded, source.encoding.recon
    size, fov = encoded.matrix[0], encoded.fov[0] or recon.fov[0]
    views = [view or fov for view in recon.fov[:2]]
    view = size * max(views) / fov if fov else size
    wanted = max(view, min(object_width, 2 * view) or size)
    source.limits.check("matrix", wanted, f"a matrix of {wanted:.0f}")
    solved = round(view) if wanted < view + 1 else 8 * math.ceil(wanted / 8)
    if solved < 4:
        raise RefusedError(f"{UNKNOWN}: the header's matrix is {solved} pixels wide")
    square = Space((solved, solved, 1), (fov * solved / size,) * 3)
    encoding = replace(source.encoding, encoded=square, recon=Space(recon.matrix, (*views, 0)))
    x, y = (with_pixels(Axis(solved, 0, 0, solved - 1), encoding, n, 1.0) for n in (0, 1))
    return x, y
