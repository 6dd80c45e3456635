import pytest
from pydantic import ValidationError

from adapters.scan import Conventions, Scanner
from node.settings.intake import ScannerEntry
from node.settings.scanners import (
    conventions_for,
    scanner_name,
)

SKYRA = Scanner("SIEMENS", "Skyra", "045")


def test_the_most_specific_entry_wins():
    entries = [
        ScannerEntry(name="any", vendor="Siemens"),
        ScannerEntry(name="MR2", serial="045", tick_ms=1),
    ]
    assert scanner_name(entries, SKYRA) == "MR2"
    assert scanner_name(entries, Scanner("SIEMENS")) == "any"
    assert conventions_for(entries, SKYRA) == Conventions(-1, 1)


def test_an_entry_must_say_which_scanner_it_is():
    with pytest.raises(ValidationError, match="serial"):
        ScannerEntry(name="MR2", orientation_verified=True)
