"""Data folders that 0.1.0 wrote, with simulated scans in each state.

The archive has one for each kind of database, and what `audit show --json` said of each scan.
"""

import json
import tarfile
from pathlib import Path

import pytest

from node import gate
from node.records.tables import Scan
from tests.node.running import Site, uids_in, uids_of


@pytest.fixture
def old(tmp_path, embedded_pacs, database_url, request):
    with tarfile.open(Path(__file__).with_name("first-format.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / ("postgresql" if database_url else "sqlite")
    if database_url:
        with request.getfixturevalue("postgres").psycopg.connect(database_url) as connection:
            connection.execute((folder / "dump.sql").read_text())
    records = json.loads((folder / "records.json").read_text())
    return Site(folder, embedded_pacs, database=database_url), records


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_every_record_is_kept_and_the_commands_read_it(old, tmp_path):
    site, records = old
    del records["spooled"]  # The database never saw it.
    assert site.run("backup", tmp_path / "backup").status == 0
    for name, record in records.items():
        shown = site.run("audit", "show", record["id"], "--json")
        assert is_within(record, json.loads(shown.out)), name
    waiting = json.loads(site.run("status", "--json").out)["need_a_person"]
    assert {row["id"] for row in waiting} == {
        records[name]["id"] for name in ("nameless", "unverified", "rejected")
    }
    assert site.run("audit", "verify").status == 0
    page = tmp_path / "report.html"
    assert site.run("audit", "report", records["nameless"]["id"], "-o", page).status == 0


def test_every_scan_goes_on_from_where_it_was(old, embedded_pacs):
    site, records = old
    ids = {name: record["id"] for name, record in records.items()}
    with site.inline():
        sent = [site.wait(ids[name], "delivered") for name in ("waiting", "queued", "spooled")]
        assert uids_of(sent[0]) == uids_of(records["waiting"])
        assert uids_in(embedded_pacs) == set.union(*map(uids_of, sent)) - uids_of(records["queued"])
        assert {site.states()[ids[name]] for name in ("nameless", "unverified")} == {"held"}

        site.configure(scanners=[{"vendor": "SIEMENS", "orientation_verified": True}])
        patient = "--patient-id", "777", "--patient-name", "Roe^Richard"
        assert site.run("scan", "assign", ids["nameless"], *patient).status == 0
        assert site.run("scan", "resend", ids["delivered"]).status == 0
        stopped = [ids[name] for name in ("cancelled", "unverified", "rejected")]
        assert site.run("scan", "retry", *stopped).status == 0
        now = {name: site.wait(scan_id, "delivered") for name, scan_id in ids.items()}
    for name in ("delivered", "cancelled"):
        assert uids_of(now[name]) == uids_of(records[name])
    assert uids_in(embedded_pacs) == set.union(*map(uids_of, now.values())) - uids_of(
        records["queued"]
    )
    assert site.run("audit", "verify").status == 0


def test_a_held_scan_goes_on_when_the_gate_finds_its_cause_gone(old):
    site, records = old
    scan_id = records["unverified"]["id"]
    site.configure(scanners=[{"vendor": "SIEMENS", "orientation_verified": True}])
    with site.database.write() as session:
        gate.refresh(session, site.settings, session.get_one(Scan, scan_id))
    with site.inline():
        assert uids_of(site.wait(scan_id, "delivered"))
