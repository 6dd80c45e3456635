"""The planner of phase contrast: it marks the sets that differ only in their flow encoding."""

import re
from dataclasses import replace

import numpy as np

from adapters.mrd.plan.checks import measure_power
from adapters.mrd.plan.completeness import STOPPED
from adapters.mrd.plan.source import Planner, SeriesPlan, Source
from adapters.scan import IncompleteError

_NAMES_FLOW = re.compile(
    r"flow(?!.?comp)|venc|phase.?contrast|(?<![a-z])pca?(?![a-z])", re.IGNORECASE
)
# Flow encoding changes the phase alone, so the sets have about the same energy.
_MAX_ENERGY_RATIO = 1.2


def plan_flow(source: Source, planner: Planner) -> list[SeriesPlan]:
    """As `planner`, and with the flow encoding of each set if the scan is phase contrast."""
    plans = planner(source)
    venc = source.header.number("venc_0") or source.header.number("venc")
    venc = venc if venc and 0 < venc < 1e4 else None
    sets = np.unique(source.counters["set"][source.rows]).tolist()
    planned = source.encoding.limits.get("set")
    if venc and planned and len(sets) <= planned.maximum - planned.minimum:
        raise IncompleteError(f"{STOPPED}: a flow encoding is missing")
    if len(sets) < 2 or not (venc or _is_named_flow(source) or _sets_look_alike(plans, sets)):
        return plans
    images: dict[int, list[object]] = {number: [] for number in sets}
    for plan in plans:
        images[plan.counters["set"][0]] += plan.counters[
            ["contrast", "repetition", "phase", "slice"]
        ].tolist()
    if any(own != images[sets[0]] for own in images.values()) or len({p.shape for p in plans}) > 1:
        raise IncompleteError(f"{STOPPED}: its flow encodings do not have the same images")
    notes: tuple[str, ...] = ()
    if len(sets) > 2:
        venc, notes = (
            None,
            ("the scheme of several flow directions is unknown: they give phase differences",),
        )
    marked = []
    for plan in plans:
        facts = {"flow_encoding": sets.index(plan.counters["set"][0]), "venc_cm_s": venc}
        volumes = tuple(replace(volume, facts=facts) for volume in plan.volumes)
        marked.append(replace(plan, volumes=volumes, notes=plan.notes + notes))
    return marked


def _is_named_flow(source: Source) -> bool:
    protocol = source.header.protocol
    return bool(_NAMES_FLOW.search(f"{protocol.name} {protocol.sequence_name}"))


def _sets_look_alike(plans: list[SeriesPlan], sets: list[int]) -> bool:
    source = plans[0].source
    if len(sets) != 2 or len(plans) != 2 or source.header.inversion_times_ms:
        return False
    if len(plans[0].volumes) != len(plans[1].volumes):
        return False
    middle = len(plans[0].volumes) // 2
    energies = [measure_power(source.raw, plan.volumes[middle].data.rows).sum() for plan in plans]
    return bool(max(energies) < _MAX_ENERGY_RATIO * min(energies))
