"""Telling an accelerated image from one whose scan was stopped.

The reconstruction fills any gap plausibly, so nothing after these rules would notice.
"""

from dataclasses import dataclass

import numpy as np

from adapters.mrd.plan.grid import Grid
from adapters.mrd.plan.source import Indices
from adapters.scan import IncompleteError
from recon_core.types import Mask

STOPPED = "the scan is incomplete, as if stopped early"
MAX_ACCELERATION = 32


@dataclass(frozen=True)
class Evidence:
    """What the scan says of its own sampling.

    Attributes:
        acceleration: Along lines and partitions. None if the scan does not say.
        ended: Whether the last readout is flagged as last. None if the scan flags nothing so.
    """

    acceleration: tuple[int, int] | None
    ended: bool | None


def check_sampling(
    y: Indices, z: Indices, flagged: Mask, grid: Grid, evidence: Evidence
) -> tuple[Mask, int]:
    """The mask [lines, partitions] of a whole image, and its lattice's step (0 if irregular).

    `y` and `z` are indices in the order of measurement, and `flagged` marks calibration lines.
    """
    if len(y) * MAX_ACCELERATION < grid.y.size * grid.z.size:
        raise IncompleteError(
            f"{STOPPED}: an image has {len(y)} of {grid.y.size * grid.z.size} lines, "
            f"past the limit of {MAX_ACCELERATION}-fold acceleration"
        )
    mask = np.zeros((grid.y.size, grid.z.size), bool)
    mask[y, z] = True
    region = _region(y, z, mask, grid, evidence)
    step = int(np.prod(evidence.acceleration or _undeclared(mask, flagged, grid)))
    lattice = _lattice(mask, region, min(step, MAX_ACCELERATION))
    strays = ~lattice[y, z] & ~flagged
    if _form_a_block(y[strays], z[strays], mask):
        wanted = region & lattice
        if missing := np.count_nonzero(wanted & ~mask):
            reason = f"{step}-fold acceleration" if step > 1 else "a scan without acceleration"
            raise IncompleteError(
                f"{STOPPED}: an image lacks {missing} of the {wanted.sum()} lines "
                f"that {reason} needs"
            )
        return mask, step
    area = (grid.y.high - grid.y.low + 1) * (grid.z.high - grid.z.low + 1)
    share = mask.sum() * step / (area * (np.pi / 4 if grid.is_3d else 1))
    _check_irregular(y, z, share, grid, evidence)
    return mask, 0


def _region(y: Indices, z: Indices, mask: Mask, grid: Grid, evidence: Evidence) -> Mask:
    """Where a whole scan has samples. Elliptical 3D scanning leaves out the corners."""
    inside, radii = [], []
    for indices, axis in ((y, grid.y), (z, grid.z)):
        slack = bool(evidence.ended) and axis.size >= 32
        low, high = axis.low + slack, axis.high - slack
        # Stopping cannot remove lines from before the first one: that is partial Fourier.
        if indices[0] == indices.min() < axis.size // 2:
            low = max(low, indices[0])
        elif indices[0] == indices.max() > axis.size // 2:
            high = min(high, indices[0])
        # Nor can it remove a wide band from one side, if the scan went on along the other.
        centre, first, last = axis.size // 2, indices.min(), indices.max()
        band = max(4, axis.size // 8 - 1)
        if evidence.ended is not False and first < centre < last:
            if indices[-1] == last and first - axis.low >= band:
                low = first
            elif indices[-1] == first and axis.high - last >= band:
                high = last
        positions = np.arange(axis.size)
        inside.append((positions >= low) & (positions <= high))
        radii.append((positions - axis.size // 2) / (axis.size / 2))
    rectangle = np.outer(*inside)
    radius = np.hypot(radii[0][:, None], radii[1])
    if not grid.is_3d or mask[radius > 1.15].any() or min(mask.shape) < 8:
        return rectangle
    # Scanners round an ellipse's rim in their own ways, so its outermost points are excused.
    return rectangle & (radius <= 1 - 2 / min(mask.shape))


def _undeclared(mask: Mask, flagged: Mask, grid: Grid) -> int:
    """The acceleration of a 2D scan that states none but is plainly built around its centre."""
    lines = np.flatnonzero(mask.any(1))
    steps = np.diff(lines)
    runs = np.split(lines, np.flatnonzero(steps > 1) + 1)
    if grid.is_3d or len(runs) < 3:
        return 1
    centre = max(runs[1:-1], key=len)
    stands_out = sum(2 * len(run) > len(centre) for run in runs) == 1
    if flagged.any() or (grid.y.size // 2 in centre and stands_out):
        return int(np.median(steps[steps > 1]))
    return 1


def _lattice(mask: Mask, region: Mask, step: int) -> Mask:
    """The regular pattern, one point in `step`, that fits best. CAIPIRINHA shifts are included."""
    rows, columns = (np.arange(size) % step for size in mask.shape)
    classes = rows[:, None] * step + columns
    sizes = np.bincount(classes[region], minlength=step**2)
    fill = np.bincount(classes[region & mask], minlength=step**2) / np.maximum(sizes, 1)
    fullest = np.argsort(-fill, kind="stable")[: -(-np.count_nonzero(sizes) // step)]
    return np.isin(classes, fullest) | (step == 1)


def _form_a_block(y: Indices, z: Indices, mask: Mask) -> bool:
    """Whether these points, if any, lie in a fully sampled block about the centre."""
    box = tuple(
        slice(indices.min(initial=size // 2), indices.max(initial=size // 2) + 1)
        for indices, size in zip((y, z), mask.shape, strict=True)
    )
    return not len(y) or bool(mask[box].mean() >= 0.9)


def _check_irregular(y: Indices, z: Indices, share: float, grid: Grid, evidence: Evidence) -> None:
    """No line of a random pattern is owed, so the end flag, the count and the reach must do."""
    if evidence.ended is False:
        raise IncompleteError(f"{STOPPED}: its last readout is not flagged as the last")
    if evidence.acceleration and share < (0.6 if evidence.ended else 0.9):
        raise IncompleteError(
            f"{STOPPED}: an image has {share:.0%} of the lines that its acceleration implies"
        )
    reach = 0.1 if evidence.ended or evidence.acceleration else 0.5
    for indices, axis in ((y, grid.y), (z, grid.z)):
        centre = axis.size // 2
        below, above = centre - indices.min(), indices.max() - centre
        if below < reach * (centre - axis.low) or above < reach * (axis.high - centre):
            raise IncompleteError(f"{STOPPED}: an image's lines cover only part of k-space")
