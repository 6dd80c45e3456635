"""Telling a scan's kind of sequence, and handing it to the planner of that kind."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from adapters.mrd.header import Header
from adapters.mrd.io.raw import RawScan
from adapters.mrd.limits import Limits
from adapters.mrd.plan.calibration import split_calibration
from adapters.mrd.plan.cartesian import plan_cartesian
from adapters.mrd.plan.checks import one_value
from adapters.mrd.plan.cine import frames_wanted, plan_cine
from adapters.mrd.plan.diffusion import is_diffusion, plan_diffusion
from adapters.mrd.plan.epi import alternates, plan_epi
from adapters.mrd.plan.flow import plan_flow
from adapters.mrd.plan.grid import CONTRADICTION
from adapters.mrd.plan.multiband import stated_bands
from adapters.mrd.plan.source import Planner, SeriesPlan, Source
from adapters.mrd.plan.trajectory import PROPELLER, plan_trajectory
from adapters.mrd.readouts import LINE, PARTITION, Selection, group_by
from adapters.scan import RefusedError, Spokes

SPECTROSCOPY = "spectroscopy is not supported"


def plan_scan(
    raw: RawScan, header: Header, selection: Selection, limits: Limits, spokes: Spokes | None
) -> list[SeriesPlan]:
    used = np.union1d(selection.imaging, selection.calibration)
    spaces = raw.heads["encoding_space_ref"]
    if spaces[used].max() >= len(header.encodings):
        raise RefusedError(f"{CONTRADICTION}: it has no encoding number {spaces[used].max()}")
    coils = one_value(raw.heads["active_channels"][used], "number of channels")
    limits.check("coils", coils, f"a scan with {coils} coils")
    if not coils:
        raise RefusedError("the readouts have no channels")
    imaged = np.unique(spaces[selection.imaging]).tolist()
    plans = []
    for space in imaged:
        encoding = header.encodings[space]
        rows, reference = split_calibration(raw.heads, selection, space, encoding)
        navigators = selection.navigators[spaces[selection.navigators] == space]
        source = Source(raw, raw, header, encoding, rows, reference, navigators, limits, spokes)
        prefix = f"encoding {space + 1} " if len(imaged) > 1 else ""
        for plan in _planner_for(source)(source):
            plans.append(replace(plan, label=(prefix + plan.label).strip()))
    images = sum(len(plan.volumes) * plan.grid.z.pixels for plan in plans)
    limits.check("images", images, f"a scan of {images} images")
    return plans


def _planner_for(source: Source) -> Planner:
    """Looks at all that the header and the flags say, since `cartesian` is only a default."""
    _refuse_unsupported(source)
    planner: Planner = plan_cartesian
    if _leaves_the_grid(source):
        planner = plan_trajectory
    elif _is_epi(source):
        planner = plan_epi
    if frames_wanted(source):
        if planner is not plan_cartesian:
            raise RefusedError("retrospective gating is supported only for Cartesian scans")
        planner = plan_cine
    return partial(plan_diffusion if is_diffusion(source) else plan_flow, planner=planner)


def _leaves_the_grid(source: Source) -> bool:
    encoding = source.encoding
    is_described = re.search("radial|spiral", encoding.trajectory_name)
    return bool(
        source.spokes or is_described or encoding.trajectory not in ("cartesian", "epi", "")
    )


def _is_epi(source: Source) -> bool:
    encoding, counters = source.encoding, source.counters
    if "epi" in {*_sequence_words(source), encoding.trajectory, encoding.trajectory_name[-3:]}:
        return True
    echoes = group_by(source.rows, counters["contrast"], counters["set"])
    return any(alternates(source.raw.heads, rows) for _, rows in echoes)


def _sequence_words(source: Source) -> set[str]:
    return set(re.findall("[a-z]+", source.header.protocol.sequence_type.lower()))


def _refuse_unsupported(source: Source) -> None:
    header, encoding, heads, rows = source.header, source.encoding, source.raw.heads, source.rows
    if re.search("propell[eo]r|blade", f"{encoding.trajectory} {encoding.trajectory_name}"):
        raise RefusedError(PROPELLER)
    if _sequence_words(source) & {"chemicalshiftimaging", "csi", "svs", "fid", "spectroscopy"}:
        raise RefusedError(f"{SPECTROSCOPY}: the header describes a spectroscopic sequence")
    if _leaves_the_grid(source):
        is_collapsed = (encoding.acceleration or (1, 1))[1] > 1 and not encoding.is_3d
        if stated_bands(source) > 1 or is_collapsed:
            raise RefusedError("radial or spiral simultaneous multi-slice scans are not supported")
        return
    if header.vendor.partitions_as_slices and _is_slab_in_slices(source):
        raise RefusedError(
            "the converter stored this 3D scan's partitions as slices, without saying whether "
            "they are transformed or alternate in sign, so their positions cannot be known"
        )
    counters = source.counters
    unencoded = not counters[LINE][rows].any() and not counters[PARTITION][rows].any()
    if unencoded and heads["number_of_samples"][rows[0]] > 4 * encoding.encoded.matrix[0] > 0:
        raise RefusedError(f"{SPECTROSCOPY}: the readouts have no spatial encoding")


def _is_slab_in_slices(source: Source) -> bool:
    is_3d = source.header.parameters.get("mracquisitiontype", "").upper() == "3D"
    return is_3d and not source.counters[PARTITION][source.rows].any()
