"""Records that are restored, lost or deleted, and a clock that is put back."""

import shutil
import subprocess
from datetime import timedelta

import pytest
from sqlalchemy import select, text

from adapters.scan import Identity
from node.records.database import Database
from node.records.restore import last_restore
from node.records.tables import Delivery, Series
from node.settings.file import Settings
from tests.node.running import Site, eventually, uids_in, uids_of
from tests.node.scans import tiny_scan
from tests.programs import free_port, require

ROE = "--patient-id", "777", "--patient-name", "Roe^Richard"


def without_pacs(site):
    """Makes the destination unreachable, and gives the one that works."""
    working = site.keys["destinations"]
    site.configure(destinations=[working[0] | {"port": free_port()}])
    return working


def issued(site, raw):
    scan_id = site.deliver(raw, "delivering")["id"]
    eventually(lambda: uids_of(site.record(scan_id)))
    return scan_id


def ended(site, scan_id):
    eventually(lambda: site.states().get(scan_id) in ("held", "delivered"))
    return site.record(scan_id)


def lose_database(site):
    site.database.close()
    for path in site.data.glob("audit.*"):
        path.unlink()


@pytest.mark.parametrize("restored", ["the folder", "the database alone"])
def test_what_was_in_flight_is_held_after_a_restore(
    site, embedded_pacs, tmp_path, request, restored
):
    backup, working = tmp_path / "backup", without_pacs(site)
    with site.inline():
        corrected, cancelled = issued(site, tiny_scan(0)), issued(site, tiny_scan(1))
        assert site.run("backup", backup).status == 0
        assert site.run("scan", "assign", corrected, *ROE).status == 0
        assert site.run("scan", "cancel", cancelled).status == 0
    site.database.close()
    if restored == "the folder":
        site.configure(data_dir=shutil.copytree(backup, tmp_path / "restored"))
    if site.keys["database"]:
        url = request.getfixturevalue("postgres").new_database()
        restore = [require("pg_restore"), "--no-owner", "--dbname", url, backup / "audit.dump"]
        subprocess.run(restore, check=True)
        site.configure(database=url)
    elif restored == "the database alone":
        for path in site.data.glob("audit.sqlite*"):
            path.unlink()
        shutil.copy(backup / "audit.sqlite", site.data)
    site.configure(destinations=working)
    with site.inline():
        for scan_id in (corrected, cancelled):
            assert "restored" in (ended(site, scan_id)["error"] or "")
        assert "restored" in site.run("scan", "resend", cancelled).err
        assert "left out 2 scans" in site.run("scan", "retry", "--state", "held").err
        assert site.states()[corrected] == site.states()[cancelled] == "held"
        new = site.deliver(tiny_scan(2))
        assert uids_in(embedded_pacs) == uids_of(new)
        assert site.run("scan", "retry", cancelled).status == 0
        site.wait(cancelled, "delivered")
    with site.inline():
        assert site.states()[corrected] == "held"
        site.deliver(tiny_scan(3))
    chosen = site.run("scan", "retry", "--state", "held", "--restored", "--dry-run")
    assert chosen.out.split() == [corrected]
    assert site.run("scan", "retry", "--state", "held", "--restored").status == 0
    assert site.states()[corrected] != "held"
    assert site.run("audit", "verify").status == 0


def test_a_watched_file_that_came_after_the_backup_is_not_sent_again(tmp_path, embedded_pacs):
    (export := tmp_path / "export").mkdir()
    site = Site(tmp_path / "site", embedded_pacs, watch={"path": export, "settle_s": 0.05})
    working = without_pacs(site)
    with site.inline():
        assert site.run("backup", tmp_path / "backup").status == 0
        tiny_scan().save(tmp_path / "scan.h5").rename(export / "scan.h5")
        [cancelled] = eventually(site.states)
        site.wait(cancelled, "delivering")
        assert site.run("scan", "cancel", cancelled).status == 0
    site.configure(data_dir=tmp_path / "backup", destinations=working)
    with site.inline():
        [again] = eventually(site.states)
        assert ended(site, again)["state"] == "held"


def test_a_volume_for_the_images_does_not_make_a_first_start_a_restore(tmp_path):
    (tmp_path / "images" / "lost+found").mkdir(parents=True)
    database = Database(Settings(data_dir=tmp_path), create=True)
    with database.write() as session:
        assert last_restore(session) is None
    database.close()


def test_a_rebuild_also_holds_a_scan_that_never_had_images(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs, limits={"images": 2})
    with site.inline():
        site.deliver(tiny_scan(0))
        cancelled = site.deliver(tiny_scan(1, slices=3), "rejected")["id"]
        assert site.run("scan", "cancel", cancelled).status == 0
    lose_database(site)
    site.configure(limits=None)
    with site.inline():
        assert ended(site, cancelled)["state"] == "held"


def test_a_scan_without_its_arrival_and_its_row_is_named(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        lost, other = site.deliver(tiny_scan(0))["id"], site.deliver(tiny_scan(1))["id"]
    lose_database(site)
    (site.data / "spool" / lost / "arrival.json").unlink()
    with site.inline():
        site.wait(other, "held")
        assert lost in site.run("status").out
    assert f"{lost}: its arrival.json is missing" in site.run("audit", "verify").out


@pytest.mark.parametrize("files", ["audit.sqlite*", "audit.sqlite-wal"])
def test_a_node_whose_database_is_deleted_sends_nothing_and_is_unhealthy(
    tmp_path, embedded_pacs, files
):
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        first = site.deliver(tiny_scan(0))
        for path in site.data.glob(files):
            path.unlink()
        later = site.send(tiny_scan(1))
        eventually(
            lambda: (
                "registration: the database" in (site.data / "node.lock").read_text()
                or uids_in(embedded_pacs) != uids_of(first)
            )
        )
        assert uids_in(embedded_pacs) == uids_of(first)
        assert "removed or replaced" in site.run("status", "--check").err
    site.database.close()
    with site.inline():
        assert ended(site, later)["state"] == "held" or files.endswith("wal")


def test_a_clock_that_is_put_back_delays_nothing(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs)
    working = without_pacs(site)
    with site.inline():
        scan_id = issued(site, tiny_scan(0, patient=Identity("1", "Doe^Jane")))
        eventually(lambda: site.record(scan_id)["series"][0]["deliveries"][0]["error"])
    with site.database.write() as session:  # Every stored time now lies two hours ahead.
        for row in [*session.scalars(select(Delivery)), *session.scalars(select(Series))]:
            for name in ("next_attempt_at", "failing_since", "queued_at", "created_at"):
                if time := getattr(row, name, None):
                    setattr(row, name, time + timedelta(hours=2))
    assert '"oldest_pending_seconds": 0' in site.run("status", "--json").out
    site.configure(destinations=working)
    with site.inline():
        site.wait(scan_id, "delivered")


def test_the_options_in_a_database_url_are_kept(tmp_path, postgres):
    url = postgres.new_database() + "?options=-c%20statement_timeout%3D77s"
    database = Database(Settings(data_dir=tmp_path / "data", database=url), create=True)
    with database.read() as session:
        assert session.scalar(text("SHOW statement_timeout")) == "77s"
        assert session.scalar(text("SHOW lock_timeout")) == "10s"
    assert Site(tmp_path, database=url).run("backup", tmp_path / "backup").status == 0
    database.close()
