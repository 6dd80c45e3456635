"""Low and full disks, retention and backup."""

import errno
import shutil
import subprocess
import sys

import pytest

from adapters.dicom.images import ImageSeries
from adapters.mrd.io.client import SendError
from adapters.scan import Identity, Protocol
from node.records.retention import remove_old_raw
from tests.node.running import ROOT, Site, events_of, eventually, uids_in, uids_of
from tests.node.scans import tiny_scan
from tests.programs import free_port, require


def has_raw(site, record):
    return (site.data / "spool" / record["id"] / "raw").exists()


def test_a_full_disk_refuses_new_scans_and_loses_no_old_one(tmp_path):
    private = [require("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=8m tiny "$0"'
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run([*private, mount, disk], capture_output=True).returncode:
        pytest.skip("this user may not mount a private disk")
    script = [sys.executable, "-m", "tests.node.full_disk", tmp_path, disk]
    subprocess.run([*private, f'{mount} && exec "$@"', disk, *script], cwd=ROOT, check=True)


def test_a_scan_that_needs_more_room_than_is_left_lets_smaller_ones_pass(site, monkeypatch):
    save = ImageSeries.save

    def save_if_small(images, folder):
        if len(images.pixels) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(images, folder)

    with site.inline():
        with monkeypatch.context() as patch:
            patch.setattr(ImageSeries, "save", save_if_small)
            large = site.send(tiny_scan(0, slices=3))
            site.deliver(tiny_scan(1))
        site.wait(large, "delivered")


def test_a_low_disk_refuses_new_scans_and_finishes_old_ones(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        old = site.deliver(tiny_scan(0))
    assert site.run("scan", "reprocess", old["id"]).status == 0
    site.configure(storage={"min_free_gb": 1e9})
    with site.inline():
        with pytest.raises(SendError, match="disk is low"):
            site.send(tiny_scan(1))
        assert site.wait(old["id"], "delivered")["run"] == 2
        assert "disk is low" in site.run("status", "--check").err


def test_retention_removes_only_what_every_destination_has_vouched_for(site):
    committing = site.keys["destinations"][0] | {"commitment": True}
    plain = committing | {"name": "plain", "commitment": False}
    away = plain | {"name": "away", "port": free_port()}
    rules = [
        {"scanner": "MR1", "protocol": name, "destinations": ["pacs", *more]}
        for name, more in (("safe", []), ("unsure", ["plain"]), ("late", ["away"]))
    ]
    site.configure(destinations=[committing, plain, away], rules=rules)
    with site.inline():
        safe = site.deliver(tiny_scan(0, protocol=Protocol("safe")), "committed")
        twin = site.deliver(tiny_scan(0, protocol=Protocol("safe")), "rejected")
        late = site.deliver(tiny_scan(2, protocol=Protocol("late")), "delivering")
        unsure = site.deliver(tiny_scan(1, protocol=Protocol("unsure")))
        held = site.deliver(tiny_scan(3, patient=Identity()), "held")

    def kept(**storage):
        site.configure(storage=storage)
        while remove_old_raw(site.settings, site.database):
            pass
        return [scan for scan in (safe, twin, unsure, late, held) if has_raw(site, scan)]

    assert kept() == kept(keep_raw_days=1) == [safe, twin, unsure, late, held]
    assert kept(keep_raw_days=0) == [unsure, late, held]
    assert kept(keep_raw_days=0, remove_uncommitted=True) == [late, held]
    assert events_of(site.record(safe["id"]), "raw_removed")
    assert site.run("audit", "verify").status == 0
    assert "has been removed" in site.run("scan", "reprocess", safe["id"]).err
    assert site.run("audit", "report", safe["id"], "-o", site.data / "report.html").status == 0


def test_a_backup_of_a_running_node_can_be_restored(site, embedded_pacs, tmp_path, request):
    backup = tmp_path / "backup"
    with site.inline():
        first = site.deliver(tiny_scan(0))
        assert site.run("backup", backup).status == 0
        second = site.send(tiny_scan(1))
        assert site.run("backup", backup).status == 0
    assert "neither empty" in site.run("backup", embedded_pacs.folder).err
    assert "outside" in site.run("backup", site.data / "copy").err
    shutil.rmtree(site.data)
    shutil.rmtree(embedded_pacs.folder)

    shutil.copytree(backup, tmp_path / "restored")
    site.configure(data_dir=tmp_path / "restored")
    if site.keys["database"]:
        url = request.getfixturevalue("postgres").new_database()
        restore = [require("pg_restore"), "--no-owner", "--dbname", url, backup / "audit.dump"]
        subprocess.run(restore, check=True)
        site.configure(database=url)
    assert site.run("audit", "verify").status == 0
    with site.inline():
        eventually(lambda: site.states().get(second) in ("delivered", "held"))  # Held if rebuilt.
        assert "left out 1 scan " in site.run("scan", "resend", "--patient", "MRN0000").err
        assert site.run("scan", "resend", first["id"]).status == 0
        assert uids_of(site.wait(first["id"], "delivered")) == uids_of(first)
    assert uids_of(first) <= uids_in(embedded_pacs)
    assert site.run("audit", "verify").status == 0
