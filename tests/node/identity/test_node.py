"""Corrections on a whole node, with raw data: its queue, its duplicates and its database's loss."""

import lzma
from pathlib import Path

import pydicom
import pytest

from adapters.scan import Identity
from tests.node.running import Site
from tests.node.scans import tiny_scan

JANE = Identity("00123", "Doe^Jane")
RICHARD = "--patient-id", "456", "--patient-name", "Roe^Richard"


@pytest.fixture
def site(tmp_path, embedded_pacs):
    return Site(tmp_path / "site", embedded_pacs)


def series_by_patient(pacs):
    firsts = (next(folder.iterdir()) for folder in pacs.folder.iterdir())
    return sorted(pydicom.dcmread(path).PatientID for path in firsts)


def test_a_reprocessed_duplicate_and_a_later_scan_follow_the_correction(site, embedded_pacs):
    with site.inline():
        original = site.deliver(tiny_scan(0, patient=JANE))["id"]
        before = site.deliver(tiny_scan(0, patient=JANE), "rejected")["id"]
        site.run("scan", "assign", original, *RICHARD)
        after = site.deliver(tiny_scan(0, patient=JANE), "rejected")["id"]
        for duplicate in before, after:
            site.run("scan", "reprocess", duplicate)
            site.wait(duplicate, "delivered")
        later = site.deliver(tiny_scan(1, patient=JANE), "held")["id"]
        site.run("scan", "assign", original, *RICHARD, "--exam")
        site.wait(later, "delivered")
        site.deliver(tiny_scan(2, patient=JANE))
        assert site.run("audit", "verify").status == 0
        assert "open; sent as Doe^Jane, ID 00123" in site.run("audit", "show", original).out
    assert series_by_patient(embedded_pacs) == ["00123", *["456"] * 5]


def test_a_correction_outlives_the_loss_of_the_database(site, embedded_pacs):
    with site.inline():
        first = site.deliver(tiny_scan(0, patient=JANE))["id"]
        site.run("scan", "assign", first, *RICHARD, "--exam")
        second = site.deliver(tiny_scan(1, patient=JANE))["id"]
    site.database.close()
    for file in site.data.glob("audit.*"):
        file.unlink()
    site.configure()
    with site.inline():
        for scan in first, second:
            assert site.wait(scan, "held")["patient_id"] == "456"
            site.run("scan", "retry", scan)
            site.wait(scan, "delivered")
        assert site.deliver(tiny_scan(2, patient=JANE))["patient_id"] == "456"
    assert series_by_patient(embedded_pacs).count("00123") == 1


def test_the_first_formats_corrections_become_tasks_and_hold_what_they_missed(site):
    """scan-1 was sent under three patients in turn. scan-3, of its exam, was cancelled."""
    site.data.mkdir()
    packed = Path(__file__).with_name("first-format-corrected.sqlite.xz")
    (site.data / "audit.sqlite").write_bytes(lzma.decompress(packed.read_bytes()))
    with site.inline():
        listed = site.run("scan", "removals").out
        assert [listed.count(name) for name in ("Doe^Jane", "Roe^Richard", "Poe^Sam")] == [2, 2, 0]
        assert "scan-1" in site.run("audit", "list", "--patient", "456").out
        assert "another patient" in site.run("scan", "retry", "scan-3").err
        stranger = tiny_scan(patient=Identity("AB12", "Zoe^Kim"))
        assert "scan-2" in site.deliver(stranger, "held")["error"]
