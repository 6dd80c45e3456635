"""`scan retry`, `reprocess`, `resend` and `cancel`, while the node runs."""

import getpass
import shutil

from adapters.scan import Scanner
from tests.node.running import Site, events_of, eventually, uids_in, uids_of
from tests.node.scans import tiny_scan
from tests.peers import Storescp

SIEMENS = Scanner(vendor="SIEMENS", station="MR1")


def test_reprocess_makes_new_series_and_resend_repeats_the_old(site, embedded_pacs):
    with site.inline():
        first = site.deliver(tiny_scan())
        scan_id = first["id"]
        shutil.rmtree(embedded_pacs.folder)
        assert site.run("scan", "resend", scan_id[-8:], "--by", "Dr Ada").status == 0
        assert uids_of(site.wait(scan_id, "delivered")) == uids_of(first) == uids_in(embedded_pacs)
        assert site.run("scan", "reprocess", scan_id, "--method", "sense").status == 0
        record = site.wait(scan_id, "delivered")
    assert [series["method"] for series in record["series"]] == ["zero-filled", "sense"]
    assert uids_in(embedded_pacs) == uids_of(record) > uids_of(first)
    assert events_of(record, "resend")[0]["actor"].startswith("Dr Ada (as ")
    assert events_of(record, "reprocess")[0]["actor"] == getpass.getuser()
    for action, cause in (("retry", "nothing to retry"), ("cancel", "cannot become cancelled")):
        refused = site.run("scan", action, scan_id)
        assert refused.status == 1 and cause in refused.err
    assert site.run("audit", "verify").status == 0


def test_retry_releases_a_scan_once_its_scanner_is_verified(site, embedded_pacs):
    with site.inline():
        scan_id = site.deliver(tiny_scan(scanner=SIEMENS), "held")["id"]
        assert "still held" in site.run("scan", "retry", scan_id).err
        assert not uids_in(embedded_pacs)
        site.configure(scanners=[{"station": "MR1", "orientation_verified": True}])
        assert site.run("scan", "retry", scan_id).status == 0
        record = site.wait(scan_id, "delivered")
    assert record["run"] == 1 and uids_in(embedded_pacs) == uids_of(record)


def test_retry_reconstructs_again_if_the_sign_has_changed(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        held = site.deliver(tiny_scan(scanner=SIEMENS), "held")
    entry = {"station": "MR1", "orientation_verified": True, "fft_sign": -held["fft_sign"]}
    site.configure(scanners=[entry])
    with site.inline():
        assert site.run("scan", "retry", held["id"]).status == 0
        record = site.wait(held["id"], "delivered")
    assert [series["run"] for series in record["series"]] == [2]
    assert site.run("audit", "replay", held["id"], "--run", 1).status == 0


def test_retry_takes_a_rejected_scan_under_new_limits(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs, limits={"images": 1})
    with site.inline():
        scan_id = site.deliver(tiny_scan(), "rejected")["id"]
    site.configure(limits=None)
    with site.inline():
        assert site.run("scan", "retry", scan_id).status == 0
        assert site.wait(scan_id, "delivered")["error"] is None


def test_a_cancelled_delivery_stops_and_can_go_on_under_the_same_uids(tmp_path):
    with Storescp(tmp_path) as pacs:
        pacs.stop()
        site = Site(tmp_path / "site", pacs)
        with site.inline():
            scan_id = site.send(tiny_scan(0))
            site.wait(scan_id, "delivering")
            uids = eventually(lambda: uids_of(site.record(scan_id)))
            assert "still delivering" in site.run("scan", "reprocess", scan_id).err
            assert site.run("scan", "cancel", scan_id, "--reason", "test scan").status == 0
            pacs.start()
            later = uids_of(site.deliver(tiny_scan(1)))
            assert {file.SOPInstanceUID for file in pacs.datasets()} == later
            assert site.run("scan", "retry", scan_id).status == 0
            assert uids_of(site.wait(scan_id, "delivered")) == uids
        assert {file.SOPInstanceUID for file in pacs.datasets()} == later | uids
    assert "cancelled: test scan" in site.run("audit", "show", scan_id).out
