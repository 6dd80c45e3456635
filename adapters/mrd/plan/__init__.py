"""Sorting a scan's readouts into series and images, with every check on the way."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from adapters.mrd import readouts
from adapters.mrd.header import Header
from adapters.mrd.header.encoding import Encoding
from adapters.mrd.io.raw import RawScan
from adapters.mrd.limits import Limits
from adapters.mrd.plan import calibration
from adapters.mrd.plan.calibration import Placed
from adapters.mrd.plan.checks import (
    check_centre,
    check_counters,
    check_not_spokes,
    check_repeats,
    measure_echoes,
)
from adapters.mrd.plan.completeness import Evidence, Mask, check_sampling
from adapters.mrd.plan.grid import CONTRADICTION, Grid, make_grid
from adapters.mrd.plan.kinds import check_sequence
from adapters.mrd.readouts import PARTITION, Heads, Rows, Selection, group_by, has
from adapters.scan import IncompleteError, RefusedError

_LAYOUT = ("number_of_samples", "center_sample", "discard_pre", "discard_post")
_ANY_CALIBRATION = readouts.CALIBRATION | readouts.CALIBRATION_AND_IMAGING
_LAST = readouts.LAST_IN_SLICE | readouts.LAST_IN_MEASUREMENT


@dataclass(frozen=True)
class Volume:
    """One 2D slice or 3D slab at one moment. `mask` is [lines, partitions]."""

    data: Placed
    mask: Mask
    reference: Placed | None = None


@dataclass(frozen=True)
class SeriesPlan:
    label: str
    grid: Grid
    coils: int
    calibration: str
    volumes: tuple[Volume, ...]


class Planner:
    """Each rule that it applies to faulty data adds a line to `notes`."""

    def __init__(self, raw: RawScan, header: Header, limits: Limits, notes: list[str]) -> None:
        self.raw, self.header, self.limits, self.notes = raw, header, limits, notes
        self.heads, self.counters = raw.heads, raw.heads["idx"]

    def plan(self, selection: Selection) -> list[SeriesPlan]:
        used = np.union1d(selection.imaging, selection.calibration)
        spaces = self.heads["encoding_space_ref"]
        if spaces[used].max() >= len(self.header.encodings):
            raise RefusedError(f"{CONTRADICTION}: it has no encoding number {spaces[used].max()}")
        self.coils = _one_value(self.heads["active_channels"][used], "number of channels")
        self.limits.check("coils", self.coils, f"a scan with {self.coils} coils")
        if not self.coils:
            raise RefusedError("the readouts have no channels")
        imaged = np.unique(spaces[selection.imaging]).tolist()
        plans = []
        for space in imaged:
            encoding = self.header.encodings[space]
            rows, separate = calibration.split_calibration(self.heads, selection, space, encoding)
            prefix = f"encoding {space + 1} " if len(imaged) > 1 else ""
            plans += [
                replace(plan, label=(prefix + plan.label).strip())
                for plan in self._plan_space(encoding, rows, separate)
            ]
        images = sum(len(plan.volumes) * plan.grid.z.pixels for plan in plans)
        self.limits.check("images", images, f"a scan of {images} images")
        return plans

    def _plan_space(self, encoding: Encoding, rows: Rows, separate: Rows) -> Iterator[SeriesPlan]:
        check_sequence(self.header, encoding, self.heads, rows)
        images = self.counters[["slice", "contrast", "phase", "repetition", "set"]][rows]
        self.limits.check("images", len(np.unique(images)), "the number of images")
        check_counters(encoding, self.heads, rows, self.notes)
        names = {"contrast": "echo", "set": "set"}
        if np.ptp(self.counters[PARTITION][rows]):
            names["repetition"] = "repetition"
        varying = {name for name in names if np.ptp(self.counters[name][rows])}
        evidence = self._evidence(encoding, rows)
        for values, part in group_by(rows, *(self.counters[name] for name in names)):
            label = " ".join(
                f"{word} {value + 1}"
                for (name, word), value in zip(names.items(), values, strict=True)
                if name in varying
            )
            grid, volumes = self._plan_series(encoding, part, evidence)
            kind, volumes = self._calibrated(volumes, encoding, grid, rows, separate)
            yield SeriesPlan(label, grid, self.coils, kind, tuple(volumes))

    def _evidence(self, encoding: Encoding, rows: Rows) -> Evidence:
        flags = self.heads["flags"]
        acceleration = encoding.acceleration
        if acceleration == (1, 1) and has(flags[rows], _ANY_CALIBRATION).any():
            acceleration = None
        marks_ends = has(flags[rows], _LAST | readouts.FIRST_IN_SLICE).any()
        ended = bool(has(flags[rows[-1] :], _LAST).any())
        return Evidence(acceleration, ended if ended or marks_ends else None)

    def _plan_series(
        self, encoding: Encoding, rows: Rows, evidence: Evidence
    ) -> tuple[Grid, list[Volume]]:
        _require_one_layout(self.heads, rows)
        keys = [self.counters[name] for name in ("repetition", "phase", "slice")]
        parts = [part for _, part in group_by(rows, *keys)]
        echoes = measure_echoes(self.raw, parts[len(parts) // 2], encoding)
        check_not_spokes(echoes)
        is_siemens = self.header.vendor.centres_in_readouts
        grid = make_grid(encoding, self.heads[rows], is_siemens, self.limits, self.notes)
        extents = [max(axis.size, axis.pixels) for axis in (grid.x, grid.y, grid.z)]
        size = 8.0 * len(parts) * self.coils * grid.x.size * grid.y.size * extents[2]
        pixels = 8.0 * len(parts) * np.prod(extents, dtype=float)
        self.limits.check("scan_gb", max(size, pixels), "the size of one series in memory")
        try:
            volumes = [self._volume(part, grid, evidence) for part in parts]
        except IncompleteError:
            if "retrogatedimages" in self.header.parameters:
                raise RefusedError(
                    "retrospectively gated cine is not supported: its cardiac phases are uneven"
                ) from None
            raise
        check_centre(echoes, grid)
        return grid, volumes

    def _volume(self, rows: Rows, grid: Grid, evidence: Evidence) -> Volume:
        check_repeats(self.heads, rows, self.notes)
        data = calibration.place(self.heads, rows, grid.y.offset, grid.z.offset)
        flagged = has(self.heads["flags"][rows], _ANY_CALIBRATION)
        mask, step = check_sampling(data.y, data.z, flagged, grid, evidence)
        if self.coils == 1 < step and mask.mean() < 0.75:
            raise RefusedError(f"one coil cannot unfold regular {step}-fold acceleration")
        unmeasured = max(data.y.min() - grid.y.low, grid.y.high - data.y.max())
        if step and unmeasured > 2 * step + 2:
            self.notes.append("the scan starts inside its line limits; taken as partial Fourier")
        return Volume(data, mask)

    def _calibrated(
        self, volumes: list[Volume], encoding: Encoding, grid: Grid, rows: Rows, separate: Rows
    ) -> tuple[str, list[Volume]]:
        """Where the coil maps come from, and the volumes with their references."""
        if not len(separate) and all(calibration.has_centre(volume.mask) for volume in volumes):
            return "embedded", volumes
        slices = self.counters["slice"]
        if len(separate):
            kind, encodings = "separate", self.header.encodings
            found = calibration.separate_references(self.heads, separate, encodings, encoding, grid)
        else:
            kind, others = "interleaved", dict(group_by(rows, slices))
            own = np.concatenate([volume.data.rows for volume in volumes])
            found = {
                key[0]: calibration.shared_reference(self.heads, part, others[key], grid)
                for key, part in group_by(own, slices)
            }
        for reference in found.values():
            _require_one_layout(self.heads, reference.rows)
        indices = [int(slices[volume.data.rows[0]]) for volume in volumes]
        if set(found) > set(indices):
            raise RefusedError(
                "the calibration scan has slices that the image data lacks: the scan is "
                "simultaneous multi-slice, which is not supported, or it was stopped early"
            )
        if set(found) != set(indices):
            raise RefusedError(calibration.NO_CALIBRATION)
        return kind, [replace(v, reference=found[i]) for v, i in zip(volumes, indices, strict=True)]


def _require_one_layout(heads: Heads, rows: Rows) -> None:
    for name in _LAYOUT:
        _one_value(heads[name][rows], name)
    _one_value(has(heads["flags"][rows], readouts.REVERSE), "direction")


def _one_value(values: np.ndarray, name: str) -> int:
    if (values != values[0]).any():
        raise RefusedError(f"readouts that belong together differ in their {name}")
    return int(values[0])
