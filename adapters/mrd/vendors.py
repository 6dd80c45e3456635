"""The habits of each vendor's converter. No other module asks for a vendor by name."""

import re
from dataclasses import dataclass

from adapters.scan import Conventions, Scanner


@dataclass(frozen=True)
class Vendor:
    """The defaults describe a writer that follows the standard.

    Attributes:
        pattern: Finds the vendor in the header's `systemVendor`, in any letter case.
        no_accession, no_measurement_id: What is written where there is none.
        keeps_unused_inversion_time: The header has one whether or not the sequence inverts.
        centres_in_readouts: `idx.user[5]` and `[6]` hold the scanner's own centre line and
            partition, while the header's are worked out from the protocol.
    """

    pattern: str = ""
    conventions: Conventions = Conventions()  # noqa: RUF009
    no_accession: str = ""
    no_measurement_id: str = ""
    keeps_unused_inversion_time: bool = False
    centres_in_readouts: bool = False


SIEMENS = Vendor(
    "siemens",
    Conventions(fft_sign=-1, tick_ms=2.5),
    keeps_unused_inversion_time=True,
    centres_in_readouts=True,
)
GE = Vendor(
    r"^ge(\b|_|medical|healthcare|hc|ms)|general electric",
    no_accession="0",
)
PHILIPS = Vendor(
    "philips",
    no_measurement_id="PATIENT_STUDY_",
)


def vendor_of(scanner: Scanner) -> Vendor:
    for vendor in (SIEMENS, GE, PHILIPS):
        if re.search(vendor.pattern, scanner.vendor, re.IGNORECASE):
            return vendor
    return Vendor()
