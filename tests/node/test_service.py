"""A running node, on SQLite and on PostgreSQL."""

import shutil
import socket
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from adapters.mrd.io.client import send
from adapters.scan import Identity
from node.errors import NodeError
from node.records import database
from tests.adapters.mrd.test_noise import dependent_scan, noise_scan
from tests.node.running import HOST, Site, events_of, eventually, uids_in, uids_of
from tests.node.scans import stream_of, tiny_scan
from tests.peers import Storescp


def test_a_scan_passes_through_each_state_and_is_recorded(site, embedded_pacs):
    site.configure(destinations=[site.keys["destinations"][0] | {"commitment": True}])
    with site.inline():
        record = site.deliver(tiny_scan(), "committed")
    moves = [event["data"]["to"] for event in events_of(record, "state")]
    assert moves == ["queued", "reconstructing", "delivering", "delivered", "committed"]
    assert (record["patient_id"], record["scanner"], record["source"]) == ("MRN0000", "MR1", HOST)
    assert uids_in(embedded_pacs) == uids_of(record) and len(uids_of(record)) == 2
    assert site.run("audit", "verify").status == 0


def test_the_same_scan_is_delivered_once_by_whatever_way_it_comes(site, embedded_pacs, tmp_path):
    (tmp_path / "export").mkdir()
    site.configure(watch={"path": tmp_path / "export", "settle_s": 0.05})
    with site.inline():
        first, second = site.send(tiny_scan()), site.send(tiny_scan())
        record = site.wait(first, "delivered")
        assert site.wait(second, "rejected")["duplicate_of"] == first
        tiny_scan().save(tmp_path / "scan.h5").rename(tmp_path / "export" / "scan.h5")
        [third] = eventually(lambda: set(site.states()) - {first, second})
        assert site.wait(third, "rejected")["duplicate_of"] == first
    assert uids_in(embedded_pacs) == uids_of(record)


def test_silence_never_means_complete_and_a_cut_stream_gives_no_image(site, embedded_pacs):
    stream = stream_of(tiny_scan())
    with site.inline():
        with socket.create_connection((HOST, site.port)) as paused:
            paused.sendall(stream[: len(stream) // 2])
            [slow] = eventually(site.states)
            with socket.create_connection((HOST, site.port)) as cut:
                cut.sendall(stream_of(tiny_scan(1))[:-2])
            [other] = eventually(lambda: set(site.states()) - {slow})
            record = site.wait(other, "incomplete")
            time.sleep(1.5)  # Longer than any stage sleeps.
            assert site.record(slow)["patient_id"] == "MRN0000"
            assert site.states()[slow] == "receiving" and not uids_in(embedded_pacs)
            paused.sendall(stream[len(stream) // 2 :])
            whole = site.wait(slow, "delivered")
        assert "did not arrive whole" in site.run("scan", "retry", other).err
    assert (site.data / "spool" / other / "raw").stat().st_size == record["raw_bytes"] > 0
    assert uids_in(embedded_pacs) == uids_of(whole)


def test_a_scan_without_a_patient_is_reconstructed_and_held(site, embedded_pacs):
    with site.inline():
        record = site.deliver(tiny_scan(patient=Identity()), "held")
    assert record["runs"] and "scan assign" in record["error"] and not uids_in(embedded_pacs)


def test_a_refused_scan_is_kept_under_its_patient(site):
    raw = tiny_scan()
    raw.data[3] = np.full_like(raw.data[3], np.nan)
    with site.inline():
        record = site.deliver(raw, "rejected")
    assert "NaN" in record["error"] and record["patient_id"] == "MRN0000"


def test_noise_is_stored_for_a_scan_that_comes_after_a_restart(tmp_path):
    site = Site(tmp_path)
    with site.inline():
        noise = site.deliver(noise_scan(), "stored")
    with site.inline():
        record = site.deliver(dependent_scan("ABC"), "held")
    assert (
        not noise["series"] and record["runs"][0]["settings"]["noise_source"] == "measurement 007"
    )


def test_a_scanner_can_have_its_images_back_each_time_it_sends(tmp_path):
    site = Site(tmp_path)
    site.configure(listener={"port": site.port, "return_images": True})
    with site.inline():
        replies = [send(tiny_scan(slices=3), HOST, site.port) for _ in range(2)]
    assert [len(reply.images) for reply in replies] == [3, 3]


def test_a_node_leaves_alone_what_else_is_in_its_folder(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp" / "thesis").touch()
    with Site(tmp_path, data_dir=".").inline():
        assert (tmp_path / "tmp" / "thesis").exists()


def test_a_second_node_in_the_same_folder_refuses_to_start(site):
    with site.inline():
        with pytest.raises(NodeError, match="already running"), site.inline():
            pass
        site.deliver(tiny_scan())


def test_a_node_refuses_the_database_of_another(tmp_path, postgres):
    url = postgres.new_database()
    with Site(tmp_path / "one", database=url).inline():
        pass
    with (
        pytest.raises(NodeError, match="another node"),
        Site(tmp_path / "two", database=url).inline(),
    ):
        pass


def test_scans_wait_for_a_pacs_that_is_away(tmp_path):
    with Storescp(tmp_path) as pacs:
        pacs.stop()
        site = Site(tmp_path / "site", pacs)
        with site.inline():
            scans = [site.send(tiny_scan(seed)) for seed in range(2)]
            eventually(lambda: list(site.states().values()) == ["delivering"] * 2)
            eventually(lambda: events_of(site.record(scans[0]), "delivery postponed"))
            pacs.start()
            records = [site.wait(scan_id, "delivered") for scan_id in scans]
        assert {file.SOPInstanceUID for file in pacs.datasets()} == set.union(
            *map(uids_of, records)
        )


def test_a_locked_database_loses_nothing(tmp_path, embedded_pacs, monkeypatch, caplog):
    monkeypatch.setattr(database, "_WAIT_SECONDS", 1)
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        with closing(sqlite3.connect(site.data / "audit.sqlite", 60)) as intruder:
            intruder.execute("BEGIN EXCLUSIVE")
            scan_id = site.send(tiny_scan())
            eventually(lambda: "locked" in caplog.text)
            assert site.states() == {}
        assert uids_of(site.wait(scan_id, "delivered")) == uids_in(embedded_pacs)


def test_a_database_that_is_away_loses_nothing(tmp_path, embedded_pacs, postgres):
    site = Site(tmp_path / "site", embedded_pacs, database=postgres.new_database())
    with site.inline():
        scans = [site.send(tiny_scan(0))]
        postgres.stop()
        scans.append(site.send(tiny_scan(1)))
        assert "database is not available" in site.run("status").out
        assert site.run("audit", "list").err.count("\n") == 1
    try:
        with site.inline():  # It starts without one, too.
            scans.append(site.send(tiny_scan(2)))
            postgres.start()
            records = [site.wait(scan_id, "delivered") for scan_id in scans]
    finally:
        postgres.stop()
        postgres.start()
    assert uids_in(embedded_pacs) == set.union(*map(uids_of, records))
    assert site.run("audit", "verify").status == 0


def test_rows_are_rebuilt_from_the_spool_and_one_damaged_folder_stops_no_other(
    tmp_path, embedded_pacs
):
    site = Site(tmp_path / "site", embedded_pacs)
    with site.inline():
        damaged, whole = site.deliver(tiny_scan(0)), site.deliver(tiny_scan(1))
    site.database.close()
    for path in site.data.glob("audit.*"):
        path.unlink()
    shutil.rmtree(site.data / "outbox")
    arrival = site.data / "spool" / damaged["id"] / "arrival.json"
    intact = arrival.read_text()
    arrival.write_text("{")
    with site.inline():
        assert "rebuilt" in site.wait(whole["id"], "held")["error"]
        assert site.run("scan", "retry", whole["id"]).status == 0
        assert uids_of(site.wait(whole["id"], "delivered")) == uids_of(whole)
        eventually(lambda: f"{damaged['id']}: it cannot be read" in site.run("status").out)
        arrival.write_text(intact)
        site.wait(damaged["id"], "held")
