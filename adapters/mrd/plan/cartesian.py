"""The planner of Cartesian scans: it sorts readouts into series and images, and checks each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adapters.mrd import readouts
from adapters.mrd.plan import calibration, checks
from adapters.mrd.plan.completeness import Evidence, check_sampling
from adapters.mrd.plan.echo_trains import align_echoes
from adapters.mrd.plan.grid import Grid, make_grid
from adapters.mrd.plan.multiband import separate_bands
from adapters.mrd.plan.repairs import repair_header
from adapters.mrd.plan.screening import screen
from adapters.mrd.plan.source import SeriesPlan, Source, Volume, place
from adapters.mrd.readouts import PARTITION, Rows, group_by, has
from adapters.scan import RefusedError

_LAST = readouts.LAST_IN_SLICE | readouts.LAST_IN_MEASUREMENT


def plan_cartesian(source: Source) -> list[SeriesPlan]:
    return sort_readouts(align_echoes(screen(source)))


def sort_readouts(source: Source) -> list[SeriesPlan]:
    """Other planners end here too, once their readouts are lines of a Cartesian grid."""
    source = separate_bands(source)
    source = source.noting(*checks.check_counters(source))
    checks.check_not_spokes(source)
    source = repair_header(source)
    evidence = evidence_of(source)
    return [_plan_series(source, rows, label, evidence) for label, rows in split_series(source)]


def split_series(source: Source) -> Iterator[tuple[str, Rows]]:
    """Each series' label and readouts."""
    counters, rows = source.counters, source.rows
    names = {"contrast": "echo", "set": "set"}
    if np.ptp(counters[PARTITION][rows]):
        names["repetition"] = "repetition"
    varying = {name for name in names if np.ptp(counters[name][rows])}
    for values, part in group_by(rows, *(counters[name] for name in names)):
        label = " ".join(
            f"{word} {value + 1}"
            for (name, word), value in zip(names.items(), values, strict=True)
            if name in varying
        )
        yield label, part


def split_volumes(source: Source, rows: Rows) -> list[Rows]:
    keys = [source.counters[name] for name in ("repetition", "phase", "slice")]
    return [part for _, part in group_by(rows, *keys)]


def evidence_of(source: Source) -> Evidence:
    flags, rows = source.raw.heads["flags"], source.rows
    acceleration = source.encoding.acceleration
    if acceleration == (1, 1) and has(flags[rows], readouts.ANY_CALIBRATION).any():
        acceleration = None
    marks_ends = has(flags[rows], _LAST | readouts.FIRST_IN_SLICE).any()
    ended = bool(has(flags[rows[-1] :], _LAST).any())
    return Evidence(acceleration, ended if ended or marks_ends else None)


def _plan_series(source: Source, rows: Rows, label: str, evidence: Evidence) -> SeriesPlan:
    heads = source.raw.heads
    checks.require_one_layout(heads, rows)
    parts = split_volumes(source, rows)
    grid = make_grid(source.encoding, heads[rows])
    check_size(source, grid, len(parts))
    volumes, notes = [], [*source.notes, *grid.notes]
    for part in parts:
        notes += checks.check_repeats(heads, part)
        data = place(heads, part, grid.y.offset, grid.z.offset)
        flagged = has(heads["flags"][part], readouts.ANY_CALIBRATION)
        mask, step = check_sampling(data.y, data.z, flagged, grid, evidence)
        if source.coils == 1 < step and mask.mean() < 0.75:
            raise RefusedError(f"one coil cannot unfold regular {step}-fold acceleration")
        unmeasured = max(data.y.min() - grid.y.low, grid.y.high - data.y.max())
        if step and unmeasured > 2 * step + 2:
            notes.append("the scan stays inside its line limits; taken as partial Fourier")
        volumes.append(Volume(data, mask))
    checks.check_centre(source, parts[len(parts) // 2], grid)
    kind, volumes = _calibrated(source, volumes, grid)
    return SeriesPlan(source, label, grid, kind, tuple(volumes), tuple(dict.fromkeys(notes)))


def check_size(source: Source, grid: Grid, volumes: int) -> None:
    extents = [max(axis.size, axis.pixels) for axis in (grid.x, grid.y, grid.z)]
    kspace = 8.0 * volumes * source.coils * grid.x.size * grid.y.size * extents[2]
    pixels = 8.0 * volumes * np.prod(extents, dtype=float)
    source.limits.check("scan_gb", max(kspace, pixels), "the size of one series in memory")


def _calibrated(source: Source, volumes: list[Volume], grid: Grid) -> tuple[str, list[Volume]]:
    """Where the coil maps come from, and the volumes with their references."""
    heads, slices = source.raw.heads, source.counters["slice"]
    if len(source.reference):
        kind, found = "separate", calibration.separate_references(source, grid)
    elif all(calibration.has_centre(volume.mask) for volume in volumes):
        return "embedded", volumes
    else:
        kind, others = "interleaved", dict(group_by(source.rows, slices))
        own = np.concatenate([volume.data.rows for volume in volumes])
        found = {
            key[0]: calibration.shared_reference(heads, part, others[key], grid)
            for key, part in group_by(own, slices)
        }
    for reference in found.values():
        checks.require_one_layout(heads, reference.rows)
    indices = [int(slices[volume.data.rows[0]]) for volume in volumes]
    if set(found) > set(indices):
        raise RefusedError(
            "the calibration scan has slices that the image data lacks: the scan was "
            "stopped early, or it is simultaneous multi-slice with uneven groups"
        )
    if set(found) != set(indices):
        raise RefusedError(calibration.NO_CALIBRATION)
    return kind, [replace(v, reference=found[i]) for v, i in zip(volumes, indices, strict=True)]
