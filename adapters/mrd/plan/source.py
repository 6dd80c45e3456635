"""What a planner takes, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header import Header
from adapters.mrd.header.encoding import EncodingSpace
from adapters.mrd.io.raw import RawScan, Readouts
from adapters.mrd.limits import Limits
from adapters.mrd.plan.grid import Grid
from adapters.mrd.readouts import LINE, PARTITION, Heads, Rows
from adapters.scan import Spokes
from recon_core.types import Mask

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]


class Bands(NamedTuple):
    """Simultaneous slices: their counters [groups, bands], and the shifts in fields of view."""

    groups: Indices
    shifts: tuple[float, ...]


@dataclass(frozen=True)
class Source:
    """The readouts of one encoding space. A repair or a correction makes a new one from it.

    Attributes:
        raw: The readouts as corrected so far.
        rows: The image readouts, with any embedded calibration lines.
        reference: The readouts of a separate calibration scan.
        navigators: The phase-correction echoes.
        spokes: The order of a radial scan that stores no trajectory.
        notes: The rules that were applied so far.
        has_zero_samples: Some points within readouts are zero in all channels: not measured.
    """

    stored: RawScan
    raw: Readouts
    header: Header
    encoding: EncodingSpace
    rows: Rows
    reference: Rows
    navigators: Rows
    limits: Limits
    spokes: Spokes | None
    notes: tuple[str, ...] = ()
    dead_channels: tuple[str, ...] = ()
    has_zero_samples: bool = False
    bands: Bands | None = None

    @property
    def counters(self) -> NDArray[Any]:
        """Of all of the scan's readouts."""
        return self.raw.heads["idx"]

    @property
    def coils(self) -> int:
        return int(self.raw.heads["active_channels"][self.rows[0]])

    def noting(self, *notes: str, **changes: Any) -> Self:
        return replace(self, notes=self.notes + notes, **changes)


@dataclass(frozen=True, eq=False)
class Placed:
    """Readouts, and the line and partition of each on a grid."""

    rows: Rows
    y: Indices
    z: Indices


def place(heads: Heads, rows: Rows, y_offset: int, z_offset: int) -> Placed:
    y, z = (heads["idx"][name][rows].astype(np.intp) for name in (LINE, PARTITION))
    return Placed(rows, y + y_offset, z + z_offset)


@dataclass(frozen=True)
class Volume:
    """One 2D slice or 3D slab at one moment.

    Attributes:
        mask: [lines, partitions].
        points: On a trajectory, where each line's samples lie, [lines, samples, 2], along the
            readout and the phase axis in cycles per field of view. A line is then a readout.
        facts: Fields of its frames that only the planner of its kind knows.
    """

    data: Placed
    mask: Mask
    reference: Placed | None = None
    points: NDArray[np.float32] | None = None
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SeriesPlan:
    """Which readouts make which image of one series.

    Attributes:
        calibration: Where the coil maps come from: "embedded", "separate" or "interleaved".
    """

    source: Source
    label: str
    grid: Grid
    calibration: str
    volumes: tuple[Volume, ...]
    notes: tuple[str, ...]

    @property
    def counters(self) -> NDArray[Any]:
        """Those of each volume's first readout."""
        return self.source.counters[[volume.data.rows[0] for volume in self.volumes]]

    @property
    def shape(self) -> tuple[object, ...]:
        """Equal for series that the core can take together."""
        axes = [(axis.size, axis.extent) for axis in (self.grid.x, self.grid.y, self.grid.z)]
        return *axes, self.grid.oversampled, len(self.volumes[0].mask)

    @property
    def dwell_us(self) -> float:
        return float(self.source.raw.heads["sample_time_us"][self.volumes[0].data.rows[0]])


Planner = Callable[[Source], list[SeriesPlan]]
