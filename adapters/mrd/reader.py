"""From raw measurements to a `Scan` that has passed every check."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from adapters.mrd.assembly import Assembler, sharing_maps
from adapters.mrd.description import complete_protocol, describe
from adapters.mrd.header import Header, parse_header
from adapters.mrd.io.raw import RawScan
from adapters.mrd.limits import DEFAULT_LIMITS, Limits
from adapters.mrd.noise import Noise, NoiseStore, choose_noise
from adapters.mrd.plan import plan_scan
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.frames import lay_out
from adapters.mrd.readouts import Selection, select
from adapters.scan import Acquisition, Conventions, IncompleteError, RefusedError, Scan, Scanner


def read_scan(
    raws: Sequence[RawScan],
    *,
    group: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    conventions: Callable[[Scanner], Conventions] | None = None,
    store: NoiseStore | None = None,
    scratch_dir: Path | None = None,
) -> Scan:
    """Checks one measurement, which may come with those that it depends on.

    Raises RefusedError if it cannot be reconstructed correctly. Any noise is kept in `store` first.
    A large slab is assembled in a nameless file in `scratch_dir`.
    """
    store = store or NoiseStore()
    raw, header = _main_measurement(raws, group, limits, store)
    selection = select(raw.heads, header.vendor, header.protocol.name)
    own_noise = store.take_from(raw, header, limits)
    notes = [*header.notes, *selection.notes]
    described = (header.identity, header.scanner, header.protocol)
    if not len(selection.imaging):
        _require_noise_measurement(raw, selection, own_noise.noise)
        notes += own_noise.notes
        return Scan(*described, lambda: iter(()), True, tuple(notes), noise_source="in scan")

    plans = plan_scan(raw, header, selection, limits)
    rules = conventions(header.scanner) if conventions else header.vendor.conventions
    orders = [lay_out(plan, rules.tick_ms) for plan in plans]
    has_orientation = all(order.has_orientation for order in orders)
    found = choose_noise(plans[0], own_noise, store)
    notes += [note for plan in plans for note in plan.notes]
    notes += [note for order in orders for note in order.notes]
    notes += found.notes
    # The other sign is the same as conjugate data. Without directions it has no meaning.
    conjugate = has_orientation and rules.fft_sign < 0
    groups = sharing_maps(list(zip(plans, orders, strict=True)))
    assemblers = [Assembler(group, conjugate) for group in groups]
    if any(part.along_readout and part.grid.x.is_partial_fourier for part in assemblers):
        notes.append("no axis of the slab is fully sampled: its asymmetric echo was zero-filled")

    def acquisitions() -> Iterator[Acquisition]:
        for assembler in assemblers:
            yield _acquisition(assembler, found.noise, scratch_dir)

    return Scan(
        header.identity,
        header.scanner,
        complete_protocol(plans[0], rules.tick_ms),
        acquisitions,
        has_orientation,
        tuple(dict.fromkeys(notes)),
        rules.fft_sign,
        sum(assembler.slice_count for assembler in assemblers),
        found.origin,
        tuple(describe(plan) for group in groups for plan, _ in group),
        plans[0].source.dead_channels,
    )


def _main_measurement(
    raws: Sequence[RawScan], group: str | None, limits: Limits, store: NoiseStore
) -> tuple[RawScan, Header]:
    """The one that is more than noise and that no other depends on. The others give their noise."""
    headers = [parse_header(raw.xml) for raw in raws]
    parts = [
        (raw, header, select(raw.heads, header.vendor, header.protocol.name))
        for raw, header in zip(raws, headers, strict=True)
    ]
    named = {name for _, header, _ in parts for name in header.dependencies.values() if name}
    mains = [
        (raw, header)
        for raw, header, selection in parts
        if len(selection.imaging) and header.protocol.measurement_id not in named
    ] or [parts[-1][:2]]
    if group is not None:
        mains = [(raw, header) for raw, header, _ in parts if raw.name == group]
    if not mains:
        raise RefusedError(f"the file has no group {group!r}")
    if len(mains) > 1:
        raise RefusedError(
            f"the file holds {len(mains)} scans, in the groups "
            f"{', '.join(repr(raw.name) for raw, _ in mains)}; choose one with --group, "
            "or save one scan a file"
        )
    for raw, header, _ in parts:
        if raw is not mains[0][0]:
            store.take_from(raw, header, limits)
    return mains[0]


def _require_noise_measurement(raw: RawScan, selection: Selection, noise: Noise | None) -> None:
    if not len(raw.heads):
        raise IncompleteError("the scan has a header but no readouts")
    if len(selection.calibration):
        raise IncompleteError(f"{STOPPED}: it has calibration readouts but no image readouts")
    if noise is None:
        raise RefusedError("the scan has neither image readouts nor usable noise")


def _acquisition(assembler: Assembler, noise: Noise | None, folder: Path | None) -> Acquisition:
    plan, grid = assembler.plan, assembler.grid
    measurements = assembler.measurements(noise.at_dwell(plan.dwell_us) if noise else None, folder)
    columns, mask = np.arange(grid.x.size), plan.volumes[0].mask
    if not grid.is_3d:
        mask = mask & (columns >= grid.x.low) & (columns <= grid.x.high)
    return Acquisition(measurements, grid.is_3d, mask)
