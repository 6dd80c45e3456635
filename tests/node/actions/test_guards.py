"""Several scans at once, stale views, and the guards' agreement with the actions."""

import random

import pytest

from adapters.scan import Identity, Protocol
from node.actions import scans as actions
from node.actions.guards import Operator, possible_actions
from node.errors import NodeError, StaleError
from node.gate import Action
from node.records.tables import Scan
from tests.node.running import Site, eventually
from tests.node.scans import tiny_scan

BUSY = {"receiving", "queued", "reconstructing", "delivering"}


@pytest.fixture
def site(tmp_path, embedded_pacs):
    return Site(tmp_path / "site", embedded_pacs, limits={"images": 2})


def view(site, scan_id):
    with site.database.read() as session:
        scan = session.get_one(Scan, scan_id)
        return scan.version, possible_actions(site.settings, scan)


def test_a_filter_or_several_ids_choose_the_scans(site):
    with site.inline():
        large = [site.deliver(tiny_scan(n, slices=3), "rejected")["id"] for n in range(3)]
        sent = site.deliver(tiny_scan(3, protocol=Protocol("t1")))["id"]
    site.configure(limits=None)
    for wrong in ([], ["--name", ""], [sent, "--state", "held"]):
        assert site.run("scan", "cancel", *wrong).status == 2
    output = site.run("scan", "cancel", sent, large[0])
    assert output.status == 1 and "1 of 2 scans" in output.err
    assert site.run("scan", "retry", "--scanner", "mr1", "--dry-run").out.split() == large[1:]
    assert site.states()[large[1]] == "rejected"
    assert site.run("scan", "retry", "--scanner", "mr1").status == 0
    assert site.run("scan", "resend", "--protocol", "t1").status == 0
    expected = ["cancelled", "queued", "queued", "delivering"]
    assert [site.states()[scan_id] for scan_id in (*large, sent)] == expected
    assert site.run("scan", "retry", "--state", "cancelled").out == f"scan {large[0]} is queued\n"


def test_a_caller_with_a_stale_view_is_refused(site):
    with site.inline():
        scan_id = site.deliver(tiny_scan(patient=Identity()), "held")["id"]
    ann, bob = (Operator(site.settings, site.database, name) for name in ("Ann", "Bob"))
    seen, _ = view(site, scan_id)
    actions.cancel(ann, scan_id, seen=seen)
    with pytest.raises(StaleError):
        actions.retry(bob, scan_id, seen=seen)
    assert site.states()[scan_id] == "cancelled"
    assert actions.retry(bob, scan_id, seen=view(site, scan_id)[0]).state == "held"


def test_an_action_succeeds_exactly_when_it_is_offered_and_no_scan_gets_stuck(site):
    rng, operator = random.Random(0), Operator(site.settings, site.database, "Ann")
    raws = tiny_scan(0), tiny_scan(1, patient=Identity()), tiny_scan(2, slices=3), tiny_scan(0)
    with site.inline():
        ids = [site.send(raw) for raw in raws]
        eventually(lambda: len(site.states()) == len(ids))
    for _ in range(4):
        for _ in range(40):
            scan_id, action = rng.choice(ids), rng.choice(list(Action)[1:])
            if action in view(site, scan_id)[1]:
                getattr(actions, action)(operator, scan_id)
            else:
                with pytest.raises(NodeError):
                    getattr(actions, action)(operator, scan_id)
        with site.inline():
            eventually(lambda: BUSY.isdisjoint(site.states().values()))
    assert site.run("audit", "verify").status == 0
