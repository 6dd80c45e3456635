from types import SimpleNamespace

from adapters.scan import Protocol
from node.records.spool import Origin, Spool
from node.service import Service
from node.worker.messages import Heartbeat, Postponed
from node.worker.schedule import QueueOrder
from tests.node.running import InlineWorker, Site, eventually, uids_in
from tests.node.scans import tiny_scan

NEEDS_PRESCAN = (
    b"<measurementDependency><dependencyType>SenMap</dependencyType>"
    b"<measurementID>prescan</measurementID></measurementDependency></measurementInformation>"
)


def test_urgent_scans_go_first_with_the_measurements_that_they_need(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs, rules=[{"protocol": "stroke*", "urgent": True}])
    names, ids = ["knee", "prescan", "spine", "Stroke DWI"], []
    for seed, name in enumerate(names):
        raw = tiny_scan(seed, protocol=Protocol(name=name, measurement_id=name))
        if name == "Stroke DWI":
            raw.xml = raw.xml.replace(b"</measurementInformation>", NEEDS_PRESCAN)
        with Spool(site.data).begin(Origin("watch", name)) as upload:
            upload.write(raw.save(tmp_path / f"{name}.h5").read_bytes())
            upload.commit()
        ids.append(upload.id)
    worker = InlineWorker(site.settings)
    worker.warm_up = lambda _: eventually(lambda: len(site.states()) == 4) and Heartbeat()
    with Service(site.settings, worker):
        records = [site.wait(scan_id, "delivered") for scan_id in ids]
    records.sort(key=lambda record: record["runs"][0]["started_at"])
    assert [record["protocol"] for record in records] == ["prescan", "Stroke DWI", "knee", "spine"]


def test_scans_that_were_set_aside_take_turns_after_all_others(monkeypatch):
    clock = [0]
    monkeypatch.setattr("node.stage.time", SimpleNamespace(monotonic=lambda: clock[0]))
    schedule, fault = QueueOrder(), Postponed("unreadable", others_may_pass=True)
    for scan_id in "ab":
        assert schedule.choose("abc") == scan_id
        schedule.postpone(fault, scan_id)
    assert schedule.choose("abc") == "c"
    schedule.finish("c")
    for scan_id in "abab":
        assert schedule.choose("ab") is None
        clock[0] += 60
        assert schedule.choose("ab") == scan_id
        schedule.postpone(fault, scan_id)
    assert schedule.problem == "scan a waits: unreadable"
    assert schedule.choose("") is None and schedule.problem is None


def test_a_rule_skips_a_scan_even_if_it_would_be_refused(tmp_path, embedded_pacs):
    site = Site(tmp_path / "site", embedded_pacs, rules=[{"protocol": "loc*", "skip": True}])
    good, refused = (tiny_scan(seed, protocol=Protocol(name="localizer")) for seed in (1, 2))
    refused.xml = refused.xml.replace(b">cartesian<", b">other<")
    with site.inline():
        skipped = [site.deliver(raw, "skipped")["id"] for raw in (good, refused)]
        assert not uids_in(embedded_pacs)
        for scan_id, state in zip(skipped, ("delivered", "rejected"), strict=True):
            assert site.run("scan", "reprocess", scan_id).status == 0
            site.wait(scan_id, state)
