"""Which `[[scanners]]` entry a scan belongs to, and what follows from it."""

from collections.abc import Sequence

from adapters.mrd.vendors import vendor_of
from adapters.scan import Conventions, Protocol, Scanner
from node.settings.delivery import Rule, rule_for
from node.settings.intake import ScannerEntry

Entries = Sequence[ScannerEntry]
MARKS = ("serial", "station", "model", "vendor")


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


def rule_of(entries: Entries, rules: Sequence[Rule], scanner: Scanner, protocol: Protocol) -> Rule:
    return rule_for(rules, scanner_name(entries, scanner), protocol.name)


def conventions_for(entries: Entries, scanner: Scanner) -> Conventions:
    usual = vendor_of(scanner).conventions
    if entry := entry_for(entries, scanner):
        return Conventions(
            entry.fft_sign or usual.fft_sign,
            entry.tick_ms or usual.tick_ms,
            entry.gradient_file,
            entry.positions_from_isocentre,
            entry.use_prescan,
        )
    return usual


def is_verified(entries: Entries, scanner: Scanner) -> bool:
    """Whether its images' orientation is trusted. Data that names no vendor is simulated."""
    entry = entry_for(entries, scanner)
    return not scanner.vendor or bool(entry and entry.orientation_verified)
