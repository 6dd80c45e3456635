"""What a planned scan says of itself, beyond its header."""

from dataclasses import replace
from datetime import datetime, time, timedelta

import numpy as np

from adapters.mrd.plan.source import SeriesPlan, Source
from adapters.scan import Protocol, RefusedError, Vector
from recon_core.types import Mask

_MAX_TABLE_DRIFT_MM = 2.0


def complete_protocol(plan: SeriesPlan, tick_ms: float) -> Protocol:
    """The header's protocol, with what only the readouts tell. `plan` is the scan's first."""
    source, grid = plan.source, plan.grid
    protocol = source.header.protocol
    dwell_us = plan.dwell_us
    arrays = dict.fromkeys(name.split(":")[0] for name in source.header.coil_names if ":" in name)
    columns, rows = (round(axis.size * axis.pixels / axis.padded) for axis in (grid.x, grid.y))
    table = _table_position(source)
    return replace(
        protocol,
        table_position_mm=protocol.table_position_mm or table,
        start_time=_start_time(source, tick_ms),
        coil="+".join(arrays),
        pixel_bandwidth_hz=1e6 / (dwell_us * grid.oversampled) if 0.01 < dwell_us < 1e5 else None,
        acquisition_matrix=(columns, rows),
        acceleration=source.encoding.acceleration,
    )


def describe(plan: SeriesPlan) -> str:
    """One line on what a series holds."""
    grid, coils, share = plan.grid, plan.source.coils, plan.volumes[0].mask.mean()
    parts = [
        f"{len(plan.volumes) * grid.z.pixels} × {grid.y.pixels} rows × {grid.x.pixels} columns",
        "3D" if grid.is_3d else "2D",
        "1 coil" if coils == 1 else f"{coils} coils",
    ]
    if (points := plan.volumes[0].points) is not None:
        parts.append(f"{len(points)} readouts off the grid")
    else:
        parts.append(
            f"{share:.0%} of lines, {plan.calibration} calibration" if share < 1 else "all lines"
        )
    if plan.source.bands:
        parts.append(f"{len(plan.source.bands.shifts)} slices at once")
    if grid.y.is_partial_fourier or grid.z.is_partial_fourier:
        parts.append("partial Fourier")
    if grid.x.is_partial_fourier:
        parts.append("asymmetric echo")
    return f"{plan.label}: {', '.join(parts)}" if plan.label else ", ".join(parts)


def sampled_points(plan: SeriesPlan) -> Mask:
    """Of the first image, [phase, readout], or [phase, partition] in a Cartesian slab."""
    grid, volume = plan.grid, plan.volumes[0]
    if volume.points is not None:
        along_x, along_y = volume.points.reshape(-1, 2).T
        edges = np.arange(grid.x.size + 1) - grid.x.size // 2 - 0.5
        return np.histogram2d(along_y, along_x, (edges, edges))[0] > 0
    if grid.is_3d:
        return volume.mask
    columns = np.arange(grid.x.size)
    return volume.mask & (columns >= grid.x.low) & (columns <= grid.x.high)


def _start_time(source: Source, tick_ms: float) -> time | None:
    stamp = int(source.raw.heads["acquisition_time_stamp"][source.rows[0]])
    if source.header.vendor.stamps == "time of day" and stamp:
        return (datetime.min + timedelta(milliseconds=stamp * tick_ms % 86_400_000)).time()
    return source.header.protocol.series_time


def _table_position(source: Source) -> Vector | None:
    """Positions are about the isocentre, so they hold for one position of the table alone."""
    with np.errstate(invalid="ignore"):
        travel = source.raw.heads["patient_table_position"][source.rows].astype(float)
    travel *= source.header.vendor.table_unit_mm
    if not travel.any() or not (np.abs(travel) < 1e5).all():
        return None
    if np.ptp(travel, axis=0).max() > _MAX_TABLE_DRIFT_MM:
        raise RefusedError("the table moved during the scan, so its slices share no coordinates")
    x, y, z = travel[0].round(3).tolist()
    return x, y, z
