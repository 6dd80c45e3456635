"""Which readouts make the image, which calibrate it, and which are skipped."""

from dataclasses import dataclass

import numpy as np

from adapters.mrd import readouts
from adapters.mrd.readouts import Heads, Rows, has


@dataclass(frozen=True)
class Selection:
    """Rows of a scan. `calibration` holds those that are flagged for nothing else."""

    noise: Rows
    imaging: Rows
    calibration: Rows


def select(heads: Heads, notes: list[str]) -> Selection:
    flags = heads["flags"]
    noise = has(flags, readouts.NOISE)
    useful = ~noise & ~has(flags, readouts.AUXILIARY) & (heads["number_of_samples"] > 0)
    correction = has(flags, readouts.COIL_CORRECTION)
    # With noise beside them, correction readouts are the scanner's own adjustment scan.
    if useful.any() and correction[useful].all() and not noise.any():
        notes.append("every readout is flagged as a surface coil correction; the flag was ignored")
    else:
        useful &= ~correction
    if skipped := np.count_nonzero(~useful & ~noise):
        notes.append(f"{skipped} navigator, dummy, feedback or correction readouts were skipped")
    calibration = has(flags, readouts.CALIBRATION) & ~has(flags, readouts.CALIBRATION_AND_IMAGING)
    return Selection(*map(np.flatnonzero, (noise, useful & ~calibration, useful & calibration)))
