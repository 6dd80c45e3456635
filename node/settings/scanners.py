"""Which `[[scanners]]` entry a scan belongs to, and what follows from it."""

import json
from collections.abc import Sequence

from adapters.mrd.vendors import vendor_of
from adapters.scan import Conventions, Scanner
from node.settings.intake import ScannerEntry

Entries = Sequence[ScannerEntry]
MARKS = ("serial", "station", "model", "vendor")
NO_ORIENTATION = (
    "the raw data lacks direction vectors or a field of view, so the images' orientation and "
    "size are unknown; make the converter write them"
)


def entry_for(entries: Entries, scanner: Scanner) -> ScannerEntry | None:
    """The most specific entry whose every mark is the scanner's, whatever the letter case."""

    def fits(entry: ScannerEntry) -> bool:
        return all(
            getattr(entry, mark).casefold() in ("", getattr(scanner, mark).casefold())
            for mark in MARKS
        )

    return max(
        filter(fits, entries),
        key=lambda entry: [bool(getattr(entry, mark)) for mark in MARKS],
        default=None,
    )


def scanner_name(entries: Entries, scanner: Scanner) -> str:
    """The name by which rules and the audit know the scanner."""
    entry = entry_for(entries, scanner)
    described = " ".join(filter(None, [scanner.vendor, scanner.model, scanner.serial]))
    return (entry and entry.name) or scanner.station or described


def conventions_for(entries: Entries, scanner: Scanner) -> Conventions:
    usual = vendor_of(scanner).conventions
    if entry := entry_for(entries, scanner):
        return Conventions(entry.fft_sign or usual.fft_sign, entry.tick_ms or usual.tick_ms)
    return usual


def needs_reprocessing(entries: Entries, scanner: Scanner, fft_sign: int | None) -> bool:
    """Whether the scanner's sign has changed since images were made with `fft_sign`."""
    return fft_sign not in (None, conventions_for(entries, scanner).fft_sign)


def orientation_hold(
    entries: Entries, scanner: Scanner, has_orientation: bool | None, fft_sign: int | None
) -> str | None:
    """Why images from this scanner must not be sent. None if they may."""
    if not has_orientation:
        return NO_ORIENTATION
    if needs_reprocessing(entries, scanner, fft_sign):
        return (
            "the scanner's fft_sign has changed since these images were made, so their "
            "orientation is wrong; run `biasrecon scan reprocess`"
        )
    entry = entry_for(entries, scanner)
    if not scanner.vendor or (entry and entry.orientation_verified):
        return None
    other_sign = -conventions_for(entries, scanner).fft_sign
    mark = next(mark for mark in MARKS if getattr(scanner, mark))
    return (
        "this scanner's orientation is unverified: scan an asymmetric phantom and compare with "
        "the scanner's own image (docs/scanner-setup.md), then add a [[scanners]] entry with "
        f"{mark} = {json.dumps(getattr(scanner, mark), ensure_ascii=False)} and "
        f"orientation_verified = true (and fft_sign = {other_sign} if the image is turned "
        "by 180°), and run `biasrecon scan retry`"
    )
