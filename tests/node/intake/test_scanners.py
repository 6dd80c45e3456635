import pytest
from pydantic import ValidationError

from adapters.scan import Conventions, Scanner
from node.settings.intake import ScannerEntry
from node.settings.scanners import (
    conventions_for,
    needs_reprocessing,
    orientation_hold,
    scanner_name,
)

SKYRA = Scanner("SIEMENS", "Skyra", "045")


def test_any_vendor_is_held_until_that_very_scanner_is_verified():
    assert 'serial = "045"' in orientation_hold([], SKYRA, True, -1)
    assert orientation_hold([ScannerEntry(serial="45", orientation_verified=True)], SKYRA, True, -1)
    assert orientation_hold([ScannerEntry(serial="045")], SKYRA, True, -1)
    verified = [ScannerEntry(serial="045", orientation_verified=True)]
    assert orientation_hold(verified, SKYRA, True, -1) is None
    assert orientation_hold([], Scanner(), True, 1) is None


def test_nothing_releases_images_without_direction_vectors():
    verified = [ScannerEntry(vendor="siemens", orientation_verified=True)]
    assert "direction vectors" in orientation_hold(verified, SKYRA, False, -1)


def test_images_made_with_the_other_sign_are_not_released():
    entries = [ScannerEntry(serial="045", orientation_verified=True, fft_sign=1)]
    assert needs_reprocessing(entries, SKYRA, -1)
    assert "reprocess" in orientation_hold(entries, SKYRA, True, -1)
    assert orientation_hold(entries, SKYRA, True, 1) is None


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
