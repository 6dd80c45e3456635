"""The fixed header of a readout, and what its flags mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ismrmrd
import numpy as np
from ismrmrd.hdf5 import acquisition_header_dtype
from numpy.typing import NDArray

from adapters.mrd.vendors import Vendor

HEAD: np.dtype[Any] = acquisition_header_dtype
Heads = NDArray[Any]
Rows = NDArray[np.intp]
LINE, PARTITION = "kspace_encode_step_1", "kspace_encode_step_2"
PLACEMENT = ("position", "read_dir", "phase_dir", "slice_dir")
IMAGE_COUNTERS = ("slice", "contrast", "phase", "repetition", "set")


def _bits(*flags: int) -> int:
    return sum(1 << (flag - 1) for flag in flags)


NOISE = _bits(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
CALIBRATION = _bits(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
CALIBRATION_AND_IMAGING = _bits(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
ANY_CALIBRATION = CALIBRATION | CALIBRATION_AND_IMAGING
REVERSE = _bits(ismrmrd.ACQ_IS_REVERSE)
FIRST_IN_SLICE = _bits(ismrmrd.ACQ_FIRST_IN_SLICE)
LAST_IN_SLICE = _bits(ismrmrd.ACQ_LAST_IN_SLICE)
LAST_IN_MEASUREMENT = _bits(ismrmrd.ACQ_LAST_IN_MEASUREMENT)
COIL_CORRECTION = _bits(ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA)
PHASE_CORRECTION = _bits(ismrmrd.ACQ_IS_PHASECORR_DATA)
AUXILIARY = _bits(
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
COMPRESSED = _bits(*range(ismrmrd.ACQ_COMPRESSION1, ismrmrd.ACQ_COMPRESSION4 + 1))
COMPRESSED_CAUSE = "the readouts are compressed; switch compression off in the client"


def has(flags: NDArray[np.uint64], bits: int) -> NDArray[np.bool_]:
    """Whether each readout carries any of `bits`."""
    return flags & np.uint64(bits) != 0


def group_by(rows: Rows, *keys: NDArray[Any]) -> Iterator[tuple[tuple[int, ...], Rows]]:
    """Each combination of `keys`, ascending, with its rows in their order. Keys span all rows."""
    table = np.stack([key[rows] for key in keys]).astype(np.int64)
    order = np.lexsort(table[::-1])
    starts = np.flatnonzero(np.diff(table[:, order], prepend=-1).any(0))
    for start, members in zip(starts, np.split(rows[order], starts[1:]), strict=False):
        yield tuple(table[:, order[start]].tolist()), members


def by_image(heads: Heads, rows: Rows) -> list[Rows]:
    """The rows of each 2D slice or 3D slab, at each echo and moment."""
    if not len(rows):
        return []
    return [part for _, part in group_by(rows, *(heads["idx"][name] for name in IMAGE_COUNTERS))]


@dataclass(frozen=True)
class Selection:
    """Rows of a scan. `calibration` holds those that are flagged for nothing else.

    `navigators` are the phase-correction echoes, whatever other flags they carry.
    """

    noise: Rows
    imaging: Rows
    calibration: Rows
    navigators: Rows
    notes: tuple[str, ...]


def select(heads: Heads, vendor: Vendor, protocol_name: str) -> Selection:
    flags, notes = heads["flags"], []
    noise = has(flags, NOISE)
    useful = ~noise & ~has(flags, AUXILIARY) & (heads["number_of_samples"] > 0)
    correction = useful & has(flags, COIL_CORRECTION)
    if _are_image_lines(heads["active_channels"], useful, correction, vendor, protocol_name):
        notes.append(
            "image readouts are flagged as a surface coil correction; the flag was ignored"
        )
    else:
        useful &= ~correction
    navigators = has(flags, PHASE_CORRECTION) & ~noise & (heads["number_of_samples"] > 0)
    if skipped := np.count_nonzero(~useful & ~noise & ~navigators):
        notes.append(f"{skipped} navigator, dummy, feedback or correction readouts were skipped")
    calibration = has(flags, CALIBRATION) & ~has(flags, CALIBRATION_AND_IMAGING)
    imaging, reference = np.flatnonzero(useful & ~calibration), np.flatnonzero(useful & calibration)
    return Selection(
        np.flatnonzero(noise), imaging, reference, np.flatnonzero(navigators), tuple(notes)
    )


def _are_image_lines(
    channels: NDArray[np.uint16],
    useful: NDArray[np.bool_],
    correction: NDArray[np.bool_],
    vendor: Vendor,
    protocol_name: str,
) -> bool:
    """A true coil correction scan has its own name, or switches between array and body coil."""
    if not correction.any() or np.ptp(channels[useful]):
        return False
    if vendor.adjustment_prefix:
        return not protocol_name.startswith(vendor.adjustment_prefix)
    return bool(correction[useful].all())
