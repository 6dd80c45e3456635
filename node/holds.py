"""Whether a scan's orientation lets it leave the node."""

from adapters.scan import Scanner
from node.audit.tables import Scan
from node.intake import scanners
from node.settings.file import Settings


def orientation_hold(settings: Settings, scan: Scan) -> str | None:
    """Why the scan's images must not be sent. None if they may."""
    scanner = Scanner(**scan.scanner_details or {})
    return scanners.orientation_hold(
        settings.scanners, scanner, scan.has_orientation, scan.fft_sign
    )
