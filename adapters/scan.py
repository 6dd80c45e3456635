"""The frozen values that the adapters share. All text is kept exactly as its source gave it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from recon_core.types import Measurements, Vector

if TYPE_CHECKING:
    from recon_core.finishing.distortion import GradientCoil
    from recon_core.finishing.shading import Prescan

Spokes = Literal["uniform-180", "uniform-360", "golden", "small-golden"]
"""The order of a radial scan's angles."""


class RefusedError(ValueError):
    """A scan that cannot be reconstructed correctly. The one-line message names the cause."""


class IncompleteError(RefusedError):
    """A scan whose data ends before the measurement did."""


@dataclass(frozen=True)
class Identity:
    """The patient and the study. Unknown text is empty."""

    patient_id: str = ""
    patient_name: str = ""
    birth_date: date | None = None
    sex: str = ""
    issuer: str = ""
    accession: str = ""
    study_uid: str = ""
    study_id: str = ""
    study_description: str = ""
    study_date: date | None = None
    study_time: time | None = None
    referring_physician: str = ""
    weight_kg: float | None = None
    height_m: float | None = None


@dataclass(frozen=True)
class Scanner:
    """The machine that measured a scan."""

    vendor: str = ""
    model: str = ""
    serial: str = ""
    station: str = ""
    institution: str = ""
    field_strength_t: float | None = None
    frequency_mhz: float | None = None


@dataclass(frozen=True)
class Conventions:
    """What the MRD standard leaves to each scanner.

    Attributes:
        fft_sign: The sign of the exponent that takes k-space to the image. The wrong one turns
            the image by 180°.
        tick_ms: The unit of the readouts' time stamps.
        gradient_file: The coefficients by which to correct its distortion.
        positions_from_isocentre: Its converter never adds the table's travel to a position.
        use_prescan: Its coil prescans are trusted to correct the shading.
    """

    fft_sign: int = 1
    tick_ms: float = 1.0
    gradient_file: Path | None = None
    positions_from_isocentre: bool = False
    use_prescan: bool = False


@dataclass(frozen=True)
class Protocol:
    """What the header and the readouts say of the measurement as a whole.

    Attributes:
        table_position_mm: Scans at different ones do not share their coordinates.
        inversion_time_ms, flip_angle_deg: Unless a frame has its own. There is an inversion time
            only where the header shows that an inversion was played.
        start_time: The time of day of the first image readout.
        acquisition_matrix: Along the readout and the lines, without oversampling or interpolation.
        acceleration: Along the lines and the partitions.
    """

    name: str = ""
    description: str = ""
    measurement_id: str = ""
    sequence_name: str = ""
    sequence_type: str = ""
    series_number: int | None = None
    series_date: date | None = None
    series_time: time | None = None
    body_part: str = ""
    patient_position: str = ""
    frame_of_reference_uid: str = ""
    table_position_mm: Vector | None = None
    repetition_time_ms: float | None = None
    inversion_time_ms: float | None = None
    flip_angle_deg: float | None = None
    echo_train_length: int | None = None
    start_time: time | None = None
    coil: str = ""
    pixel_bandwidth_hz: float | None = None
    acquisition_matrix: tuple[int, int] | None = None
    acceleration: tuple[float, float] | None = None


@dataclass(frozen=True)
class Acquisition:
    """The raw data that the core solves in one call. Each of its layouts becomes a series.

    Attributes:
        mask: The sampled points of the first image, [phase, readout], or [phase, partition] in 3D.
    """

    measurements: Measurements
    is_3d: bool
    mask: NDArray[np.bool_]


@dataclass(frozen=True)
class CheckedScan:
    """One measurement that has passed every check.

    Attributes:
        acquisitions: Assembles them one at a time. A noise measurement has none.
        has_orientation: False if the raw data had no direction vectors. The frames then hold
            stand-in axes, which must never be presented as real.
        notes: Each rule that was applied to faulty or incomplete data, one line each.
        slice_count: The slices of all series together, as the core will count them.
        noise_source: "in scan", "measurement ID", or None if the noise has to be estimated.
        contents: What each series holds, one line each.
        dead_channels: The receiver channels that carry no signal, by name.
        prescan, gradient_coil: For the corrections that its scanner's settings ask for.
        has_isocentre: Whether it is known where the magnet's centre and axes lie in the patient.
    """

    identity: Identity
    scanner: Scanner
    protocol: Protocol
    acquisitions: Callable[[], Iterator[Acquisition]]
    has_orientation: bool
    notes: tuple[str, ...] = ()
    fft_sign: int = 1
    slice_count: int = 0
    noise_source: str | None = None
    contents: tuple[str, ...] = ()
    dead_channels: tuple[str, ...] = ()
    prescan: "Prescan | None" = None
    gradient_coil: "GradientCoil | None" = None
    has_isocentre: bool = False
