"""The planner of diffusion scans: each shot is an image of its own, with its b-value."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header.encoding import Limit
from adapters.mrd.io.raw import Amended
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.frames import MAX_DRIFT_DIRECTION, MAX_DRIFT_MM
from adapters.mrd.plan.grid import CONTRADICTION
from adapters.mrd.plan.source import Indices, Planner, SeriesPlan, Source
from adapters.mrd.readouts import (
    LINE,
    PARTITION,
    PLACEMENT,
    REVERSE,
    Heads,
    Rows,
    by_image,
    group_by,
    has,
)
from adapters.scan import IncompleteError, RefusedError
from recon_core.finishing.distortion import PATIENT_POSITIONS, magnet_axes
from recon_core.types import Vector

Weighting = tuple[float, Vector | None]
"""A b-value in s/mm², and its direction in patient LPS."""
_B_MATRIX_ZERO = 16384
_COUNTERS = ("average", "contrast", "phase", "repetition", "set", "segment")


def is_diffusion(source: Source) -> bool:
    return any(b_value for b_value, _ in source.header.diffusion or _from_readouts(source).values())


def plan_diffusion(source: Source, planner: Planner) -> list[SeriesPlan]:
    """Every shot has a phase of its own, so averages stay apart until they are magnitudes."""
    heads, rows = source.raw.heads.copy(), source.rows
    counter, entries, table = _table(source)
    counters = heads["idx"]
    # Whatever counts the table's entries, and the averages, now count repetitions.
    averages = np.zeros(len(rows), int) if counter == "average" else counters["average"][rows]
    shots = np.stack([counters["repetition"][rows], entries, averages], 1).astype(int)
    shots, numbers = np.unique(shots, axis=0, return_inverse=True)
    source.limits.check("images", len(shots), f"a scan of {len(shots)} shots")
    volumes = np.unique(shots[:, :2], axis=0, return_inverse=True)[1]
    encoding = source.encoding
    for name in {"average", "repetition", counter} & set(_COUNTERS):
        counters[name][rows] = 0
        encoding = encoding.with_limit(name, Limit(0, 0, 0))
    counters["repetition"][rows] = numbers
    for _, own in group_by(rows, counters["slice"]):
        _hold_still(heads, own)
    source = source.noting(raw=Amended(heads, source.raw), encoding=encoding)
    for image in by_image(heads, rows):
        if not _is_one_shot(source, image):
            raise RefusedError("multi-shot diffusion is not supported: each shot has its own phase")

    plans = []
    for plan in planner(source):
        marked = []
        for volume, shot in zip(plan.volumes, plan.counters["repetition"], strict=True):
            b_value, direction = table[shots[shot, 1]]
            facts = {
                "repetition": int(volumes[shot]),
                "b_value": b_value,
                "diffusion_direction": direction,
            }
            marked.append(replace(volume, facts=facts))
        plans.append(replace(plan, volumes=tuple(marked)))
    return plans


def _hold_still(heads: Heads, rows: Rows) -> None:
    """A slice's images are compared pixel by pixel, so they get one place."""
    for name in PLACEMENT:
        with np.errstate(all="ignore"):
            drift = np.ptp(heads[name][rows], axis=0).max()
        if drift > (MAX_DRIFT_MM if name == "position" else MAX_DRIFT_DIRECTION):
            raise RefusedError("a slice of the diffusion scan moves between its weightings")
        heads[name][rows] = heads[name][rows[0]]


def _table(source: Source) -> tuple[str, Indices, dict[int, Weighting]]:
    """The counter of the weightings, its value in each image readout, and the weightings."""
    header, counters = source.header, source.counters[source.rows]
    if header.diffusion:
        counter, table = header.diffusion_counter, dict(enumerate(header.diffusion))
        planned = len(table)
    else:
        counter, table = "repetition", _from_readouts(source)
        planned = source.encoding.limits.get(counter, Limit(0, 0, 0)).maximum + 1
    if counter in _COUNTERS:
        entries = counters[counter].astype(np.intp)
    elif counter in [f"user_{index}" for index in range(8)]:
        entries = counters["user"][:, int(counter[-1])].astype(np.intp)
    else:
        raise RefusedError("the header does not say which counter runs through its b-values")
    if entries.max() not in table:
        raise RefusedError(f"{CONTRADICTION}: it has no b-value number {entries.max()}")
    if (found := len(np.unique(entries))) < planned:
        raise IncompleteError(f"{STOPPED}: it has {found} of its {planned} diffusion weightings")
    return counter, entries, table


def _from_readouts(source: Source) -> dict[int, Weighting]:
    """By repetition, from the b-matrix in `user_int`. Empty if those words hold anything else."""
    table: dict[int, Weighting] = {}
    for (repetition,), rows in group_by(source.rows, source.counters["repetition"]):
        words = source.raw.heads["user_int"][rows[-1], :7].astype(float)
        xx, yy, zz, xy, xz, yz, b_value = words - _B_MATRIX_ZERO if words.any() else words
        matrix = np.array([[abs(xx), xy, xz], [xy, abs(yy), yz], [xz, yz, abs(zz)]])
        # The imaging gradients add a little to the nominal b-value.
        if not 0 <= b_value < _B_MATRIX_ZERO or abs(matrix.trace() - b_value) > 30 + b_value / 5:
            return {}
        direction = np.linalg.eigh(matrix)[1][:, -1]
        # The diagonal carries the gradient's polarity.
        direction *= np.sign(direction @ (np.array([xx, yy, zz]))) or 1
        table[repetition] = float(b_value), _in_patient(source, direction) if b_value else None
    return table


def _in_patient(source: Source, direction: NDArray[np.float64]) -> Vector | None:
    position = source.header.protocol.patient_position.upper()
    if position not in PATIENT_POSITIONS:
        return None
    x, y, z = (direction @ magnet_axes(position)).tolist()
    return x, y, z


def _is_one_shot(source: Source, rows: Rows) -> bool:
    """One EPI train runs through its lines in one direction. Any other train states its length."""
    counters = source.counters[rows]
    if np.ptp(counters[PARTITION]):
        return False
    if not has(source.raw.heads["flags"][rows], REVERSE).any():
        return len(rows) <= (source.header.protocol.echo_train_length or 1)
    steps = np.diff(counters[LINE].astype(int))
    return bool((steps > 0).all() or (steps < 0).all())
