"""Real worker processes that raise, exit and hang."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch

import recon_core
from adapters.scan import Protocol
from node.records.spool import Origin, Spool
from tests.node.faulty_node import COMMAND
from tests.node.running import HOST, Site, events_of, eventually, uids_in, uids_of
from tests.node.scans import stream_of, tiny_scan


@pytest.fixture
def site(tmp_path, embedded_pacs):
    return Site(tmp_path / "site", embedded_pacs)


def faulty_scan(fault, seed=0):
    return tiny_scan(seed, protocol=Protocol(name="faulty", description=fault))


def hanging_worker(site, count):
    """The process id of the worker that is the `count`th to hang."""
    hung = lambda: re.findall(r"worker (\d+) hangs", site.log.read_text())[count - 1 :]  # noqa: E731
    return int(eventually(hung)[0])


def has_ended(pid):
    status = Path(f"/proc/{pid}/stat")
    return not status.exists() or ") Z" in status.read_text()


def test_a_worker_that_raises_or_exits_fails_only_its_scan(site, embedded_pacs):
    with site.served(COMMAND):
        raising, exiting = site.send(faulty_scan("raise", 1)), site.send(faulty_scan("exit", 2))
        assert "raised RuntimeError" in site.wait(raising, "failed")["error"]
        exited = site.wait(exiting, "failed")
        good = site.deliver(tiny_scan(3))
    assert "died 3 times" in exited["error"] and "status 7" in exited["error"]
    assert [e["data"]["to"] for e in events_of(exited, "state")].count("reconstructing") == 3
    assert uids_in(embedded_pacs) == uids_of(good)
    assert site.run("audit", "verify").status == 0  # So the raw data is kept.
    assert "RuntimeError" in site.log.read_text() and "Zyxwell" not in site.log.read_text()


def test_a_worker_that_never_returns_fails_by_the_deadline(site):
    site.configure(reconstruction={"stall_s": 3})
    with site.served(COMMAND):
        hanging, exiting = site.send(faulty_scan("hang")), site.send(faulty_scan("exit", 1))
        record = site.wait(hanging, "failed")
    assert "no progress for 3 s" in record["error"]
    assert (site.data / "spool" / hanging / "raw").stat().st_size == record["raw_bytes"]
    assert events_of(site.record(exiting), "state")[1]["at"] < record["updated_at"], "it waited"


def test_stopping_or_killing_the_node_never_counts_against_a_scan(site, tmp_path, embedded_pacs):
    cure = tmp_path / "cure"
    endings = [
        lambda node: node.terminate(),
        lambda node: os.killpg(node.pid, signal.SIGTERM),
        lambda node: node.kill(),
        lambda node: os.killpg(node.pid, signal.SIGKILL),
    ]
    for count, end in enumerate(endings, 1):
        with site.served(COMMAND) as node:
            if count == 1:
                scan_id = site.send(faulty_scan(f"hang {cure}"))
            worker = hanging_worker(site, count)
            end(node)
            assert node.wait(120) == (0 if count <= 2 else -9)
            eventually(lambda: has_ended(worker))  # noqa: B023
    cure.touch()
    with site.inline():
        record = site.wait(scan_id, "delivered")
    assert not [e for e in events_of(record, "state") if "died" in (e["data"]["reason"] or "")]
    assert uids_in(embedded_pacs) == uids_of(record)


def test_cancelling_a_reconstruction_ends_its_worker(site):
    with site.served(COMMAND):
        scan_id = site.send(faulty_scan("hang"))
        worker = hanging_worker(site, 1)
        assert site.run("scan", "cancel", scan_id).status == 0
        eventually(lambda: has_ended(worker))
        site.wait(site.send(faulty_scan("raise", 1)), "failed")
    assert site.states()[scan_id] == "cancelled"


def test_scans_wait_for_a_model_that_cannot_be_loaded(site, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"not a model")
    site.configure(reconstruction={"model": tmp_path / "model.safetensors"})
    with site.served():
        scan_id = site.send(tiny_scan())
        eventually(lambda: "the worker cannot start" in site.run("status").out)
        assert site.run("status", "--check").status == 1
    assert site.states() == {scan_id: "queued"}


def packaged_model(folder):
    return shutil.copy(Path(recon_core.__file__).parent / "weights/sampler.safetensors", folder)


def problems(site):
    return site.run("status").out


def test_scans_wait_while_the_model_is_moved_away_under_a_warm_worker(site, tmp_path):
    model = Path(packaged_model(tmp_path))
    site.configure(reconstruction={"model": model, "conventional": False})
    with site.inline():
        moved = model.rename(tmp_path / "moved")
        scan_id = site.send(tiny_scan())
        eventually(lambda: "cannot read the model" in problems(site))
        assert site.run("status", "--check").status == 1
        assert site.states()[scan_id] in ("queued", "reconstructing")
        moved.rename(model)
        eventually(lambda: site.record(scan_id)["runs"])
        eventually(lambda: "cannot read the model" not in problems(site))


def test_a_scan_waits_for_a_device_that_fails_at_everything(site, monkeypatch):
    def dead(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")

    with site.inline():
        monkeypatch.setattr(torch, "from_numpy", dead)
        scan_id = site.send(tiny_scan())
        eventually(lambda: "the device does not work" in problems(site))
        monkeypatch.undo()
        site.wait(scan_id, "delivered")


def spooled(site, raw):
    """The raw file of a scan that came in while the node was down."""
    with Spool(site.data).begin(Origin("listener", HOST), raw.xml) as upload:
        upload.write(stream_of(raw))
        upload.commit()
    return site.data / "spool" / upload.id / "raw"


def test_a_scan_whose_file_cannot_be_read_waits_and_lets_others_pass(site, tmp_path):
    raw = spooled(site, tiny_scan())
    moved = raw.rename(tmp_path / "moved")
    raw.mkdir()  # Permissions would not stop root.
    with site.inline():
        site.deliver(tiny_scan(1))
        eventually(lambda: f"scan {raw.parent.name} waits" in problems(site))
        assert site.run("status", "--check").status == 1
        raw.rmdir()
        moved.rename(raw)
        site.wait(raw.parent.name, "delivered")
        eventually(lambda: "waits" not in problems(site))


def test_a_scan_whose_images_cannot_be_stored_lets_others_pass(site):
    blocked = spooled(site, tiny_scan()).parent.name
    (site.data / "images").mkdir()
    (site.data / "images" / blocked).touch()
    with site.inline():
        site.deliver(tiny_scan(1))
        (site.data / "images" / blocked).unlink()
        site.wait(blocked, "delivered")


def test_raw_data_that_changed_in_the_spool_gives_no_image(site, embedded_pacs):
    raw = spooled(site, tiny_scan())
    whole = raw.read_bytes()
    raw.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    with site.inline():
        assert "has changed" in site.wait(raw.parent.name, "failed")["error"]
        assert not uids_in(embedded_pacs)
        raw.write_bytes(whole)
        site.run("scan", "retry", raw.parent.name)
        site.wait(raw.parent.name, "delivered")
