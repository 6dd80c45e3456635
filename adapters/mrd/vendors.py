"""The habits of each vendor's converter. No other module asks for a vendor by name."""

import re
from dataclasses import dataclass
from typing import Literal

from adapters.scan import Conventions, Scanner


@dataclass(frozen=True)
class Vendor:
    """The defaults describe a writer that follows the standard.

    Attributes:
        pattern: Finds the vendor in the header's `systemVendor`, in any letter case.
        stamps: What a readout's `acquisition_time_stamp` counts.
        table_unit_mm: The unit of a readout's `patient_table_position`.
        no_accession, no_measurement_id: What is written where there is none.
        keeps_unused_inversion_time: The header has one whether or not the sequence inverts.
        centres_in_readouts: `idx.user[5]` and `[6]` hold the scanner's own centre line and
            partition, while the header's are worked out from the protocol.
        adjustment_prefix: How the protocol names of the scanner's own coil scans begin. In any
            other scan, the flag of a surface coil correction marks image lines.
        spacing_for_thickness: The recon space's depth is the distance between slices.
        partitions_as_slices: A slab's partitions are in the slice counter.
        flags_reversed_echoes: False if reversed readouts come without their flag.
        no_directions: Why readouts come without direction vectors.
    """

    pattern: str = ""
    conventions: Conventions = Conventions()  # noqa: RUF009
    stamps: Literal["time of day", "elapsed time", "nothing"] = "elapsed time"
    table_unit_mm: float = 1.0
    no_accession: str = ""
    no_measurement_id: str = ""
    keeps_unused_inversion_time: bool = False
    centres_in_readouts: bool = False
    adjustment_prefix: str = ""
    spacing_for_thickness: bool = False
    partitions_as_slices: bool = False
    flags_reversed_echoes: bool = True
    no_directions: str = "the readouts have no usable direction vectors"


SIEMENS = Vendor(
    "siemens",
    Conventions(fft_sign=-1, tick_ms=2.5),
    stamps="time of day",
    table_unit_mm=0.001,
    keeps_unused_inversion_time=True,
    centres_in_readouts=True,
    adjustment_prefix="Adj",
)
GE = Vendor(
    r"^ge(\b|_|medical|healthcare|hc|ms)|general electric",
    stamps="nothing",  # They give the time of the conversion.
    no_accession="0",
    spacing_for_thickness=True,
    partitions_as_slices=True,
)
PHILIPS = Vendor(
    "philips",
    no_measurement_id="PATIENT_STUDY_",
    flags_reversed_echoes=False,
    no_directions="philips_to_ismrmrd writes no direction vectors",
)


def vendor_of(scanner: Scanner) -> Vendor:
    for vendor in (SIEMENS, GE, PHILIPS):
        if re.search(vendor.pattern, scanner.vendor, re.IGNORECASE):
            return vendor
    return Vendor()
