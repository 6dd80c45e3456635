"""The planner of retrospectively gated cine: each line is interpolated to even cardiac phases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header.encoding import Limit
from adapters.mrd.io.raw import Readouts
from adapters.mrd.plan.cartesian import plan_cartesian, sort_readouts
from adapters.mrd.plan.checks import require_one_layout
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.screening import screen
from adapters.mrd.plan.source import Floats, Indices, SeriesPlan, Source
from adapters.mrd.readouts import LINE, PARTITION, Heads, Rows, group_by
from adapters.scan import IncompleteError
from recon_core.types import ComplexArray, Mask

_LINE_COUNTERS = ("slice", "contrast", "set", "repetition", "average", PARTITION, LINE)
# As shares of the median beat.
_MAX_IRREGULARITY, _MAX_UNSAMPLED = 0.2, 0.15
_JITTER_TICKS = 4


@dataclass(frozen=True)
class _Interpolated:
    """Readouts that each lie `weights` of the way from one measured readout to another."""

    heads: Heads
    original: Readouts
    pairs: Indices
    weights: NDArray[np.float32]

    def samples(self, rows: Rows) -> ComplexArray:
        before, after = (self.original.samples(side) for side in self.pairs[rows].T)
        weights = self.weights[rows, None, None]
        return (1 - weights) * before + weights * after


def frames_wanted(source: Source) -> int:
    """The number of cardiac phases that the header asks for. 0 without retrospective gating."""
    return max(0, int(source.header.number("retrogatedimages") or 0))


def plan_cine(source: Source) -> list[SeriesPlan]:
    stamps = source.raw.heads[source.rows]
    has_triggers = (np.diff(stamps["physiology_time_stamp"][:, 0].astype(float)) < 0).any()
    if has_triggers and stamps["acquisition_time_stamp"].any():
        return sort_readouts(_at_even_phases(screen(source)))
    try:
        return plan_cartesian(source.noting("no cardiac triggers; the phase counter was followed"))
    except IncompleteError as error:
        raise IncompleteError(f"{error}; or its gating lacks time stamps or triggers") from None


def _at_even_phases(source: Source) -> Source:
    heads, counters, frames = source.raw.heads, source.counters, frames_wanted(source)
    for _, rows in group_by(source.rows, counters["contrast"]):
        require_one_layout(heads, rows)
    lines = [rows for _, rows in group_by(source.rows, *(counters[n] for n in _LINE_COUNTERS))]
    lines.sort(key=lambda rows: rows[0])
    source.limits.check("images", frames, f"a cine of {frames} phases")
    source.limits.check("readouts", frames * len(lines), f"a cine of {frames} phases")
    cycle, is_regular, beat_ticks = np.zeros((3, len(heads)))
    for _, rows in group_by(source.rows, counters["slice"]):
        cycle[rows], is_regular[rows], beat_ticks[rows] = _place_in_beats(heads[rows])
    spacing = np.median([np.median(_gaps(cycle[rows])) for rows in lines])
    allowed = min(0.75, _MAX_UNSAMPLED + 2 * float(spacing))

    wanted, pairs, weights, rescued = np.arange(frames) / frames, [], [], 0
    for rows in lines:
        used = rows[is_regular[rows] > 0]
        if not len(used) or _gaps(cycle[used]).max() > allowed:
            used, rescued = rows, rescued + 1
        if (gap := _gaps(cycle[used]).max()) > allowed:
            raise IncompleteError(f"{STOPPED}: a line was measured in only {1 - gap:.0%} of a beat")
        used = used[np.argsort(cycle[used])]
        around = np.concatenate([used[-1:], used, used[:1]])
        times = np.concatenate([cycle[used[-1:]] - 1, cycle[used], cycle[used[:1]] + 1])
        after = np.searchsorted(times, wanted, "right")
        pairs.append(np.stack([around[after - 1], around[after]], 1))
        weights.append((wanted - times[after - 1]) / (times[after] - times[after - 1]))

    firsts, shares = np.repeat([rows[0] for rows in lines], frames), np.concatenate(weights)
    made = heads[firsts]
    made["idx"]["phase"] = np.tile(np.arange(frames), len(lines))
    made["physiology_time_stamp"][:, 0] = np.rint(
        made["idx"]["phase"] / frames * beat_ticks[firsts]
    )
    made["flags"][-1] |= heads["flags"][source.rows[-1]]
    # A blend of two readouts is as quiet as one with a longer dwell time.
    with np.errstate(all="ignore"):
        made["sample_time_us"] /= np.mean(shares**2 + (1 - shares) ** 2)
    reference = source.reference
    raw = _Interpolated(
        np.concatenate([heads[reference], made]),
        source.raw,
        np.concatenate([np.stack([reference, reference], 1), *pairs]),
        np.concatenate([np.zeros(len(reference)), shares]).astype(np.float32),
    )
    notes = []
    if not is_regular[source.rows].all():
        notes.append("irregular heartbeats were left out")
    if rescued:
        notes = [f"irregular heartbeats were used for {rescued} lines that no other beat measured"]
    return source.noting(
        *notes,
        raw=raw,
        encoding=source.encoding.with_limit("phase", Limit(0, frames - 1, 0)),
        rows=len(reference) + np.arange(len(made)),
        reference=np.arange(len(reference)),
    )


def _place_in_beats(heads: Heads) -> tuple[Floats, Mask, float]:
    """Each readout's share of its own beat, whether that beat is regular, and the median beat."""
    since = heads["physiology_time_stamp"][:, 0].astype(float)
    triggers = heads["acquisition_time_stamp"] - since
    is_first = np.abs(np.diff(triggers, prepend=-np.inf)) > _JITTER_TICKS
    starts, beats = np.flatnonzero(is_first), is_first.cumsum() - 1
    lengths = np.diff(triggers[starts], append=np.inf)
    sampled = np.maximum.reduceat(since, starts) + 1
    # After the last beat, or in a pause, the next trigger that shows is not the one that ended it.
    is_known = (lengths >= sampled - _JITTER_TICKS) & (lengths < 1.75 * sampled)
    median = float(np.median(lengths[is_known] if is_known.any() else sampled))
    lengths = np.maximum(np.where(is_known, lengths, median), sampled)
    is_regular = np.abs(lengths - median) <= _MAX_IRREGULARITY * median
    return since / lengths[beats], is_regular[beats], median


def _gaps(cycle: Floats) -> Floats:
    """Between neighbouring samples, once round the cardiac cycle."""
    ordered = np.sort(cycle)
    return np.diff(ordered, append=ordered[0] + 1)
