"""The gate's answer for rows that no database has seen."""

from dataclasses import asdict

from adapters.scan import Scanner
from node.gate import Action, Code, holds
from node.records.tables import Scan, ScanIdentity
from node.settings.file import Settings

SKYRA = Scanner("SIEMENS", "Skyra", "045")
PACS = {"name": "pacs", "host": "127.0.0.1", "port": 104, "ae_title": "PACS"}
VERIFIED = {"serial": "045", "orientation_verified": True}


def holds_of(*scanners, scanner=SKYRA, destinations=(PACS,), **columns):
    settings = Settings(data_dir="data", scanners=scanners, destinations=destinations)
    usual = {"has_orientation": True, "fft_sign": -1, "faults": []}
    found = holds(settings, Scan(scanner_details=asdict(scanner), **usual | columns))
    return {hold.code: hold for hold in found}


def test_any_vendor_is_held_until_that_very_scanner_is_verified():
    assert 'serial = "045"' in holds_of()[Code.UNVERIFIED_SCANNER].detail
    assert holds_of(VERIFIED | {"serial": "45"})
    assert holds_of({"serial": "045"})
    assert not holds_of(VERIFIED)
    assert not holds_of(scanner=Scanner(), fft_sign=1)


def test_nothing_releases_images_without_direction_vectors():
    assert [*holds_of(VERIFIED, has_orientation=False, is_verified=True)] == [Code.NO_ORIENTATION]


def test_images_made_with_the_other_sign_are_not_released():
    entry = VERIFIED | {"fft_sign": 1}
    assert holds_of(entry, is_verified=True)[Code.SIGN_CHANGED].actions == (Action.REPROCESS,)
    assert not holds_of(entry, fft_sign=1)


def test_all_holds_are_given_at_once_and_only_their_wording_names_commands():
    doubt = ScanIdentity(status="held", reason="the scan names no patient ID")
    found = holds_of(destinations=(), identity=doubt, is_unconfirmed=True)
    assert [*found] == [Code.IDENTITY, Code.RESTORED, Code.UNVERIFIED_SCANNER, Code.NO_DESTINATION]
    for hold in found.values():
        assert "biasrecon" not in hold.detail
        assert f"`biasrecon scan {hold.actions[0]}`" in str(hold)
