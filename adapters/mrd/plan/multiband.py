"""Simultaneous multi-slice: which slices lie in each collapsed one, and how they are shifted."""

import re

import numpy as np

from adapters.mrd.io.raw import Amended
from adapters.mrd.plan.checks import require_one_layout
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.planes import (
    KERNEL_LINES,
    Plane,
    covariance_of,
    first_plane,
    strongest_coils,
)
from adapters.mrd.plan.source import Bands, Indices, Source
from adapters.mrd.readouts import PARTITION, PLACEMENT, Rows, group_by
from adapters.scan import IncompleteError, RefusedError
from recon_core.physics.fourier import resized, to_image, to_kspace

_FACTOR = re.compile(r"(multiband|sms|mb|sliceacceleration)_?(factor)?")
_MAX_BANDS, _COLUMNS = 8, 32
# Shifts between neighbouring bands, in parts of the field of view that the lines resolve.
_USUAL_SHIFTS = (0, 1 / 2, 1 / 3, -1 / 3, 1 / 4, -1 / 4)
# How much worse any other shift, and one slice alone, must explain the data.
_SHIFT_MARGIN, _SINGLE_SLICE_MARGIN = 1.05, 2
_LINE_REACH = 12


def stated_bands(source: Source) -> int:
    header = source.header
    named = [header.number(name) or 1 for name in header.parameters if _FACTOR.fullmatch(name)]
    return int(max(source.encoding.multiband, *named, 1))


def separate_bands(source: Source) -> Source:
    """Gives each slice of the reference scan a copy of the collapsed readouts that hold it.

    Siemens' converter states no factor, so a reference scan with more slices is tried as well.
    """
    slices, stated = source.counters["slice"], stated_bands(source)
    collapsed = {key[0]: rows for key, rows in group_by(source.rows, slices)}
    single = {key[0]: rows for key, rows in group_by(source.reference, slices)}
    groups = _groups(source, collapsed, single)
    if stated == 1 and groups is None:
        return source
    if source.encoding.is_3d and np.ptp(source.counters[PARTITION][source.rows]):
        if stated == 1:
            return source
        raise RefusedError("simultaneous multi-slice scans of 3D slabs are not supported")
    if len(single) < stated:
        raise RefusedError("a simultaneous multi-slice scan needs a reference scan of each slice")
    if groups is None or stated not in (1, groups.shape[1]):
        raise IncompleteError(
            f"{STOPPED}: {len(collapsed)} simultaneous multi-slice groups of {stated} "
            f"do not make up the {len(single)} slices of the reference scan"
        )
    owners = [next(number for number in group if number in collapsed) for group in groups]
    middle = len(groups) // 2
    bands = [single[number] for number in groups[middle]]
    first = list(groups[middle]).index(owners[middle])
    shifts = _shifts(source, collapsed[owners[middle]], bands, first)

    heads = source.raw.heads
    origins = np.concatenate([source.reference, np.repeat(source.rows, groups.shape[1])])
    members = np.zeros((2**16, groups.shape[1]), np.intp)
    members[owners] = groups
    made, rows = heads[origins], np.arange(len(source.reference), len(origins))
    made["idx"]["slice"][rows] = members[slices[source.rows]].ravel()
    places = np.zeros(2**16, np.intp)
    places[list(single)] = [own[0] for own in single.values()]
    for name in PLACEMENT:
        made[name][rows] = heads[name][places[made["idx"]["slice"][rows]]]
    return source.noting(
        raw=Amended(made, source.raw, origins=origins),
        rows=rows,
        reference=np.arange(len(source.reference)),
        bands=Bands(groups, shifts),
    )


def _groups(source: Source, collapsed: dict[int, Rows], single: dict[int, Rows]) -> Indices | None:
    """Slice counters [groups, bands], if each collapsed slice heads one evenly spread group."""
    count, remainder = divmod(len(single), len(collapsed))
    if remainder or not 2 <= count <= _MAX_BANDS:
        return None
    heads = source.raw.heads[[rows[0] for rows in single.values()]]
    with np.errstate(all="ignore"):
        heights = heads["position"] @ heads["slice_dir"][0]
    groups = np.array(list(single))[np.argsort(heights, kind="stable")].reshape(count, -1).T
    has_data = np.isin(groups, list(collapsed))
    return groups if (has_data.sum(1) == 1).all() and (has_data == has_data[0]).all() else None


def _shifts(source: Source, rows: Rows, bands: list[Rows], first: int) -> tuple[float, ...]:
    """In fields of view. The standard fixes neither their sign nor their unit, so the data must."""
    for own in (rows, *bands):
        require_one_layout(source.raw.heads, own)
    plane, *guides = (_coarse(first_plane(source, own)) for own in (rows, *bands))
    mixing, step = strongest_coils(guides), plane.step
    data, known = plane.patches(mixing, step), [guide.patches(mixing, step) for guide in guides]
    offsets = np.arange(len(bands)) - first

    def misfit(shift: float, chosen: range) -> float:
        lines = np.arange(KERNEL_LINES).repeat(len(mixing))[:, None]
        shifted = [known[n] * np.exp(-2j * np.pi * shift * offsets[n] * lines) for n in chosen]
        covariance = covariance_of(np.concatenate(shifted, 2))
        return float(np.vdot(data, np.linalg.solve(covariance, data)).real)

    # Lines `step` apart cannot tell shifts that differ by a whole part of the field of view.
    stated = source.encoding.multiband_shift
    candidates = list(_USUAL_SHIFTS)
    for shift in (stated or 0) * step * np.array([1, -1]):
        if np.abs((np.subtract(candidates, shift) + 0.5) % 1 - 0.5).min() > 0.02:
            candidates.append(shift)
    misfits = np.array([misfit(shift, range(len(bands))) for shift in candidates])
    best, runner_up = np.argsort(misfits)[:2]
    alone = misfit(0, range(first, first + 1))
    if stated_bands(source) == 1 and alone < _SINGLE_SLICE_MARGIN * misfits[best]:
        raise IncompleteError(
            f"{STOPPED}: its reference scan has slices that the image data lacks, "
            "and the data is not simultaneous multi-slice"
        )
    # No shift against the reference may also mean that the reference itself is shifted.
    is_doubtful = candidates[best] == 0 and stated != 0
    if is_doubtful or misfits[runner_up] < _SHIFT_MARGIN * misfits[best]:
        raise RefusedError(
            "the shift between the simultaneous multi-slice bands cannot be told from the data"
        )
    return tuple((candidates[best] / step * offsets).tolist())


def _coarse(plane: Plane) -> Plane:
    """The centre of k-space. Readouts of any length have it, and noise blurs it least."""
    kspace = resized(to_kspace(plane.projections, 2), _COLUMNS, 2)
    strongest = plane.lines[np.linalg.norm(kspace, axis=(1, 2)).argmax()]
    near = np.abs(plane.lines - strongest) <= max(_LINE_REACH, KERNEL_LINES * plane.step)
    return Plane(plane.rows[near], plane.lines[near], to_image(kspace[near], 2))
