import numpy as np
import pytest
from sqlalchemy import text

from node.audit import replay
from node.audit.verify import chain_faults, scan_faults
from node.errors import NodeError
from node.records.events import read_head
from node.records.tables import Scan
from tests.adapters.mrd.phantoms import coil_kspace, picture
from tests.adapters.mrd.scanner import scan_of
from tests.adapters.mrd.sequences import off_grid, off_grid_encoding, spokes
from tests.node.running import Site, events_of

SWAP = """
UPDATE events SET number = -1 WHERE number = 3;
UPDATE events SET number = 3 WHERE number = 4;
UPDATE events SET number = 4 WHERE number = -1"""
LAST = "(SELECT max(number) FROM events)"


def faults_after(clinic, changes):
    """What `verify` finds after the database's owner has made `changes`, which are then undone."""
    heads = [read_head(clinic.data)]
    unlock = "DROP TRIGGER events_append_only ON events;"
    if clinic.database.is_sqlite:
        unlock = "DROP TRIGGER events_no_update; DROP TRIGGER events_no_delete;"
    with clinic.database.write() as session:
        for statement in (unlock + changes).split(";"):
            session.execute(text(statement))
        faults = [*chain_faults(session, heads), *scan_faults(session, None)]
        session.rollback()
    return "\n".join(faults)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("UPDATE events SET actor = 'someone else' WHERE number = 3", "event 3 was edited"),
        ("UPDATE events SET data = 'x' WHERE kind = 'state'", "cannot be read"),
        ("UPDATE events SET at = '2020-01-01 00:00:00.000000' WHERE number = 5", "event 5 was"),
        ("DELETE FROM events WHERE number = 3", "events 3 to 3 are missing"),
        ("DELETE FROM events WHERE number = 1", "events 1 to 1 are missing"),
        (f"DELETE FROM events WHERE number = {LAST}", "cut short"),
        (SWAP, "event 3 was edited or moved"),
        ("UPDATE scans SET patient_id = '999' WHERE patient_id = '123'", "its patient"),
        ("UPDATE scans SET state = 'delivered'", "its state"),
        ("UPDATE scans SET raw_removed_at = received_at", "its raw data"),
        ("UPDATE reconstructions SET gamma = 7", "its reconstructions"),
        ("UPDATE runs SET settings = '{}'", "its reconstructions"),
        ("UPDATE images SET sha256 = 'other'", "its images"),
        ("UPDATE events SET scan_id = 'gone' WHERE kind = 'arrived'", "gone: its row is missing"),
    ],
)
def test_verify_finds_changed_events_and_rows(clinic, changes, expected):
    assert expected in faults_after(clinic, changes)


@pytest.mark.parametrize("pattern", ["spool/*/raw", "images/*/1/*", "outbox/*/*/*.dcm"])
def test_verify_finds_a_changed_or_missing_file(clinic, pattern):
    file = min(clinic.data.glob(pattern))
    content = file.read_bytes()
    try:
        file.write_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
        changed = clinic.run("audit", "verify")
        assert (
            changed.status == 1 and changed.out == f"scan {clinic.ai['id']}: {file} has changed\n"
        )
        assert clinic.run("audit", "verify", "--no-files").status == 0
        file.unlink()
        assert "No such file" in clinic.run("audit", "verify").out
    finally:
        file.write_bytes(content)


def test_verify_prints_a_head_that_a_later_check_can_demand(clinic):
    head = clinic.run("audit", "verify").out.split()[-1]
    assert clinic.run("audit", "verify", "--head", head).status == 0
    assert "rewritten" in clinic.run("audit", "verify", "--head", head[:-1] + "x").out


def test_replay_gives_the_same_pixels_whatever_the_settings_are_now(clinic):
    clinic.configure(reconstruction={"method": "zero-filled", "seed": 5})
    output = clinic.run("audit", "replay", clinic.ai["id"])
    assert (output.status, output.out) == (0, "01-biasrecon: identical\n01-sense: identical\n")
    assert events_of(clinic.record(clinic.ai["id"]), "replayed")


def test_replay_notices_other_pixels(clinic, monkeypatch):
    import recon_core

    reconstruct = recon_core.reconstruct_each

    def dimmer(*arguments, **keywords):
        results = reconstruct(*arguments, **keywords)
        results[0].image[0] *= 0.99
        return results

    monkeypatch.setattr(recon_core, "reconstruct_each", dimmer, raising=False)
    output = clinic.run("audit", "replay", clinic.plain["id"])
    assert output.status == 1 and "differs by up to 0.0" in output.out
    assert clinic.run("audit", "replay", clinic.plain["id"], "--tolerance", 0.02).status == 0


def test_replay_asks_for_a_gpu_by_its_kind_and_not_by_its_name(clinic, monkeypatch):
    asked = []

    def noting(scan, options, companion, finishing):
        asked.append(options.device)
        return []

    monkeypatch.setattr(replay, "reconstruct_scan", noting)
    with clinic.database.read() as session:
        scan = session.get_one(Scan, clinic.plain["id"])
        [run] = scan.runs
        run.reconstructions[0].provenance["device"] = "NVIDIA H100"
        with pytest.raises(NodeError, match="fewer"):
            list(replay.replay(clinic.settings, scan, run))
    assert asked == ["cuda"]


def test_replay_takes_the_spokes_of_the_run_and_not_of_todays_rules(tmp_path, embedded_pacs):
    readouts = off_grid(coil_kspace(picture((32, 32)), 4), spokes(7.5 * np.arange(24), 32))
    site = Site(tmp_path, embedded_pacs, rules=[{"spokes": "uniform-180"}])
    with site.inline():
        scan_id = site.deliver(scan_of(readouts, off_grid_encoding(32, 24)), "held")["id"]
    site.configure(rules=[{"spokes": "golden"}])
    output = site.run("audit", "replay", scan_id)
    assert output.status == 0 and "identical" in output.out
