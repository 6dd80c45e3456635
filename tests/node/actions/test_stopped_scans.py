"""Scans that gave no images: the last good run, acknowledging, discarding and skipping."""

import json

import pytest

from adapters.scan import Identity, Protocol
from tests.node.running import Site, events_of, eventually, uids_in, uids_of
from tests.node.scans import tiny_scan


@pytest.fixture
def site(tmp_path, embedded_pacs):
    return Site(tmp_path / "site", embedded_pacs, limits={"images": 2})


def needing_a_person(site):
    return {row["id"]: row for row in json.loads(site.run("status", "--json").out)["need_a_person"]}


@pytest.mark.parametrize("action", ["resend", "assign"])
def test_a_reprocess_that_is_rejected_leaves_the_last_good_run(site, embedded_pacs, action):
    with site.inline():
        first = site.deliver(tiny_scan())
    for file in embedded_pacs.folder.glob("*/*.dcm"):
        file.unlink()
    site.configure(limits={"images": 1})
    details = ["--patient-id", "777", "--patient-name", "Roe^Richard"] if action == "assign" else []
    with site.inline():
        assert site.run("scan", "reprocess", first["id"]).status == 0
        site.wait(first["id"], "rejected")
        assert site.run("scan", action, first["id"], *details).status == 0
        assert site.states()[first["id"]] != "rejected"
        record = site.wait(first["id"], "delivered")
    expected = uids_of(record) - uids_of(first) if action == "assign" else uids_of(first)
    assert record["run"] == 1 and uids_in(embedded_pacs) == expected and len(expected) == 2
    assert site.run("audit", "verify").status == 0


def test_a_refused_scan_needs_a_person_until_one_acknowledges_it(site):
    with site.inline():
        refused = site.deliver(tiny_scan(0, slices=3), "rejected")["id"]
        site.deliver(tiny_scan(1))
        site.deliver(tiny_scan(1), "rejected")  # A duplicate, which lost nothing.
        assert list(needing_a_person(site)) == [refused]
        assert needing_a_person(site)[refused]["patient_id"] == "MRN0000"
        assert site.run("audit", "list", "--needs-person").out.count("Zyxwell") == 1
        assert "Zyxwell^Patient0" in site.run("status").out
        assert site.run("scan", "acknowledge", refused, "--by", "Ann").status == 0
        assert not needing_a_person(site)
        assert "nothing to acknowledge" in site.run("scan", "acknowledge", refused).err
        assert site.run("scan", "retry", refused).status == 0
        eventually(lambda: refused in needing_a_person(site))
    assert events_of(site.record(refused), "acknowledged")[0]["actor"].startswith("Ann")


def test_only_a_stopped_scans_data_can_be_discarded(site):
    with site.inline():
        refused = site.deliver(tiny_scan(0, slices=3), "rejected")["id"]
        held = site.deliver(tiny_scan(1, patient=Identity()), "held")["id"]
        output = site.run("scan", "discard", held, refused, "--reason", "too large")
    assert output.status == 1 and "only the data of a stopped scan" in output.out
    assert [path.parent.name for path in site.data.glob("spool/*/raw")] == [held]
    assert events_of(site.record(refused), "raw_removed")[0]["data"]["why"] == "too large"
    assert list(needing_a_person(site)) == [held]
    assert "has been removed" in site.run("scan", "retry", refused).err
    assert site.run("audit", "verify").status == 0


def test_a_rule_skips_a_scan_which_is_kept_and_can_be_reprocessed(site, embedded_pacs):
    site.configure(rules=[{"protocol": "*localizer*", "skip": True}])
    with site.inline():
        skipped = site.deliver(tiny_scan(0, protocol=Protocol("AAHead_Localizer")), "skipped")
        site.deliver(tiny_scan(1, protocol=Protocol("localizer"), slices=3), "skipped")
        assert skipped["patient_id"] == "MRN0000" and not skipped["runs"]
        assert not uids_in(embedded_pacs) and not needing_a_person(site)
        assert site.run("scan", "reprocess", skipped["id"]).status == 0
        assert uids_of(site.wait(skipped["id"], "delivered")) == uids_in(embedded_pacs)
    raw = site.data / "spool" / skipped["id"] / "raw"
    assert "skipped by a rule" in site.run("inspect", raw).out


def test_escape_codes_stay_text_on_a_terminal(site, tmp_path):
    with site.inline():
        site.deliver(tiny_scan(protocol=Protocol("t2\x9b2J\u202e")))
    exported = site.run("audit", "export").out
    assert "\x9b" not in exported and r"t2\x9b2J\u202e" in exported
    (tmp_path / "scan.dat").touch()
    script = r"printf '\033[2Jgone' >&2; exit 1"
    converter = {"pattern": "*.dat", "command": ["sh", "-c", script, "{input}", "{output}"]}
    site.configure(watch={"path": tmp_path, "converters": [converter]})
    output = site.run("inspect", tmp_path / "scan.dat")
    assert "\x1b" not in output.out + output.err and r"\x1b[2Jgone" in output.err
