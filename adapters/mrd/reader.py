"""From raw measurements to a `CheckedScan` that has passed every check."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from adapters.gradients import read_gradient_coil
from adapters.mrd.assembly import Assembler, sharing_maps
from adapters.mrd.description import complete_protocol, describe, sampled_points
from adapters.mrd.header import Header, parse_header
from adapters.mrd.io.raw import RawScan
from adapters.mrd.limits import DEFAULT_LIMITS, Limits
from adapters.mrd.noise import Noise, NoiseStore, choose_noise
from adapters.mrd.plan import plan_scan
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.frames import lay_out
from adapters.mrd.prescan import PrescanStore
from adapters.mrd.readouts import Selection, select
from adapters.scan import (
    Acquisition,
    CheckedScan,
    Conventions,
    IncompleteError,
    Protocol,
    RefusedError,
    Scanner,
    Spokes,
)
from recon_core.finishing.distortion import PATIENT_POSITIONS


def read_scan(
    raws: Sequence[RawScan],
    *,
    group: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    conventions: Callable[[Scanner], Conventions] | None = None,
    spokes: Callable[[Header], Spokes | None] | None = None,
    store: NoiseStore | None = None,
    prescans: PrescanStore | None = None,
    scratch_dir: Path | None = None,
) -> CheckedScan:
    """Checks one measurement, which may come with those that it depends on.

    Raises RefusedError if it cannot be reconstructed correctly. Any noise is kept in `store` first,
    and any coil prescan in `prescans`. A large slab is assembled in a nameless file in
    `scratch_dir`. `spokes` gives the order of a radial scan that stores no trajectory.
    """
    store, prescans = store or NoiseStore(), prescans or PrescanStore()
    raw, header = _main_measurement(raws, group, limits, store, prescans)
    selection = select(raw.heads, header.vendor, header.protocol.name)
    own_noise = store.take_from(raw, header, limits)
    is_prescan, prescan_notes = prescans.take_from(raw, header)
    notes = [*header.notes, *(() if is_prescan else selection.notes), *prescan_notes]
    described = (header.identity, header.scanner, header.protocol)
    if is_prescan or not len(selection.imaging):
        if not is_prescan:
            _require_noise_measurement(raw, selection, own_noise.noise)
        notes += own_noise.notes
        return CheckedScan(*described, lambda: iter(()), True, tuple(notes), noise_source="in scan")

    plans = plan_scan(raw, header, selection, limits, spokes(header) if spokes else None)
    rules = conventions(header.scanner) if conventions else header.vendor.conventions
    layouts = [lay_out(plan, rules.tick_ms) for plan in plans]
    has_orientation = all(layout.has_orientation for layout in layouts)
    found = choose_noise(plans[0], own_noise, store)
    notes += [note for plan in plans for note in plan.notes]
    notes += [note for layout in layouts for note in layout.notes]
    notes += found.notes
    # The other sign is the same as conjugate data. Without directions it has no meaning.
    conjugate = has_orientation and rules.fft_sign < 0
    groups = sharing_maps(list(zip(plans, layouts, strict=True)))
    assemblers = [Assembler(group, conjugate) for group in groups]
    if any(part.along_readout and part.grid.x.is_partial_fourier for part in assemblers):
        notes.append("no axis of the slab is fully sampled: its asymmetric echo was zero-filled")

    def acquisitions() -> Iterator[Acquisition]:
        for assembler in assemblers:
            yield _acquisition(assembler, found.noise, scratch_dir)

    protocol, prescan = complete_protocol(plans[0], rules.tick_ms), None
    if rules.use_prescan and has_orientation:
        head = raw.heads[selection.imaging[0]]
        prescan, prescan_notes = prescans.find(header, head, rules.fft_sign, bool(found.noise))
        notes += prescan_notes
    doubt = _isocentre_doubt(header, protocol, has_orientation, rules)
    if rules.gradient_file and doubt:
        notes.append(f"the distortion is not corrected, as the isocentre is unknown: {doubt}")
    return CheckedScan(
        header.identity,
        header.scanner,
        protocol,
        acquisitions,
        has_orientation,
        tuple(dict.fromkeys(notes)),
        rules.fft_sign,
        sum(assembler.slice_count for assembler in assemblers),
        found.origin,
        tuple(describe(plan) for group in groups for plan, _ in group),
        plans[0].source.dead_channels,
        prescan=prescan,
        gradient_coil=read_gradient_coil(rules.gradient_file) if rules.gradient_file else None,
        has_isocentre=not doubt,
    )


def _main_measurement(
    raws: Sequence[RawScan],
    group: str | None,
    limits: Limits,
    store: NoiseStore,
    prescans: PrescanStore,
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
            prescans.take_from(raw, header)
    return mains[0]


def _isocentre_doubt(
    header: Header, protocol: Protocol, has_orientation: bool, rules: Conventions
) -> str | None:
    if not has_orientation:
        return "the scan has no directions or no field of view"
    if protocol.patient_position.upper() not in PATIENT_POSITIONS:
        return "the header does not say how the patient lies"
    # Only converters that do not state the table's position may have added it to the slices'.
    is_stated = protocol.table_position_mm == header.protocol.table_position_mm
    if not (is_stated or rules.positions_from_isocentre):
        return "positions may include the table's travel; see positions_from_isocentre"
    return None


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
    return Acquisition(measurements, grid.is_3d, sampled_points(plan))
