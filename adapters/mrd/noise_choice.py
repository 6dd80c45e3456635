"""Which noise measurement, if any, describes a scan's image data."""

import numpy as np

from adapters.mrd.header import Header
from adapters.mrd.noise import Noise, NoiseStore
from adapters.mrd.plan import SeriesPlan
from adapters.mrd.raw import RawScan
from recon_core.types import ComplexArray

_OUTER_LINES = 16


def choose_noise(
    raw: RawScan,
    header: Header,
    plan: SeriesPlan,
    own: Noise | None,
    store: NoiseStore,
    notes: list[str],
) -> tuple[Noise | None, str | None]:
    """The scan's own noise or else the one that it names, and words for where it came from."""
    candidates = [(own, "in scan")] if own else []
    if named := header.dependencies.get("noise"):
        if earlier := store.find(header, named):
            candidates.append((earlier, f"measurement {named}"))
        elif not own:
            notes.append("the noise measurement that the header names has not been received")
    dwell_us = float(raw.heads["sample_time_us"][plan.volumes[0].data.rows[0]])
    for noise, source in candidates:
        matched = noise.for_coils(header.coil_names, plan.coils)
        if matched is None:
            notes.append("a noise scan was not used, because its channels differ from the image's")
        elif not matched.accounts_for(_corners(raw, plan), dwell_us):
            notes.append("a noise scan was not used, because the image data is far noisier")
        else:
            return matched, source
    return None, None


def _corners(raw: RawScan, plan: SeriesPlan) -> ComplexArray:
    """[coils, samples] from the outermost lines, on the side farthest from the echo."""
    data, grid = plan.volumes[0].data, plan.grid
    radius = np.hypot(data.y / grid.y.size - 0.5, data.z / grid.z.size - 0.5)
    rows = np.sort(data.rows[np.argsort(radius)[-_OUTER_LINES:]])
    kept, indices = grid.columns(raw.heads[rows[0]])
    outer = np.argsort(np.abs(indices - grid.oversampled // 2))[-(len(indices) // 4 + 1) :]
    return raw.samples(rows)[..., kept][..., outer].swapaxes(0, 1).reshape(plan.coils, -1)
