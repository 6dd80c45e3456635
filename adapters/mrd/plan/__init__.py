"""Telling a scan's kind of sequence, and handing it to the planner of that kind."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adapters.mrd.header import Header
from adapters.mrd.io.raw import Readouts
from adapters.mrd.limits import Limits
from adapters.mrd.plan.calibration import split_calibration
from adapters.mrd.plan.cartesian import plan_cartesian
from adapters.mrd.plan.checks import one_value
from adapters.mrd.plan.grid import CONTRADICTION
from adapters.mrd.plan.source import SeriesPlan, Source
from adapters.mrd.readouts import LINE, PARTITION, REVERSE, Selection, group_by, has
from adapters.scan import RefusedError

Planner = Callable[[Source], list[SeriesPlan]]
EPI = "EPI is not supported"
SPECTROSCOPY = "spectroscopy is not supported"
_MULTIBAND = re.compile(r"(multiband|sms|mb|sliceacceleration)_?(factor)?")


def plan_scan(
    raw: Readouts, header: Header, selection: Selection, limits: Limits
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
        source = Source(raw, header, encoding, rows, reference, limits)
        prefix = f"encoding {space + 1} " if len(imaged) > 1 else ""
        for plan in _planner_for(source)(source):
            plans.append(replace(plan, label=(prefix + plan.label).strip()))
    images = sum(len(plan.volumes) * plan.grid.z.pixels for plan in plans)
    limits.check("images", images, f"a scan of {images} images")
    return plans


def _planner_for(source: Source) -> Planner:
    """Looks at all that the header and the flags say, since `cartesian` is only a default."""
    header, encoding, heads, rows = source.header, source.encoding, source.raw.heads, source.rows
    kind = header.protocol.sequence_type.lower()
    words = set(re.findall("[a-z]+", kind))
    if "epi" in words or "epi" in (encoding.trajectory, encoding.trajectory_name[-3:]):
        raise RefusedError(f"{EPI}: the header describes an echo-planar sequence")
    if encoding.trajectory not in ("cartesian", ""):
        raise RefusedError(
            f"the trajectory is {encoding.trajectory[:32]!r}; only Cartesian scans are supported, "
            "not radial, spiral or others"
        )
    if shape := re.search("radial|spiral|propell[eo]r|blade", encoding.trajectory_name):
        raise RefusedError(f"the header describes a {shape[0]} trajectory, which is not Cartesian")
    if words & {"chemicalshiftimaging", "csi", "svs", "fid", "spectroscopy"}:
        raise RefusedError(f"{SPECTROSCOPY}: the header describes a spectroscopic sequence")
    if encoding.multiband > 1 or any(
        _MULTIBAND.fullmatch(name) and re.fullmatch(r"[2-9](\.0*)?", value)
        for name, value in header.parameters.items()
    ):
        raise RefusedError("simultaneous multi-slice (multiband) scans are not supported")

    if header.vendor.partitions_as_slices and _is_slab_in_slices(source):
        raise RefusedError(
            "the converter stored this 3D scan's partitions as slices, without saying whether "
            "they are transformed or alternate in sign, so their positions cannot be known"
        )

    counters, reverse = heads["idx"], has(heads["flags"], REVERSE)
    for _, echo in group_by(rows, counters["contrast"], counters["set"]):
        if reverse[echo].any() and not reverse[echo].all():
            raise RefusedError(f"{EPI}: the readouts of one image alternate in direction")
    unencoded = not counters[LINE][rows].any() and not counters[PARTITION][rows].any()
    if unencoded and heads["number_of_samples"][rows[0]] > 4 * encoding.encoded.matrix[0] > 0:
        raise RefusedError(f"{SPECTROSCOPY}: the readouts have no spatial encoding")
    return plan_cartesian


def _is_slab_in_slices(source: Source) -> bool:
    is_3d = source.header.parameters.get("mracquisitiontype", "").upper() == "3D"
    return is_3d and not source.counters[PARTITION][source.rows].any()
