import os
import socket

import pytest

from node.monitoring import checks
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc, Storescp
from tests.programs import free_port


def check(folder, *destinations, **sections):
    sections = {"listener": {"port": free_port()}, "storage": {"min_free_gb": 0}} | sections
    output = CourierSite(folder, *destinations, **sections).run("check")
    return output.status, {line[6:].split(":")[0]: line for line in output.out.splitlines()}


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(checks, "_method", lambda *_: "not loaded")


def test_a_working_site_passes_and_nothing_is_stored_or_created(tmp_path):
    with Orthanc(tmp_path, dicomweb=True) as pacs:
        status, lines = check(
            tmp_path,
            pacs.address(commitment=True),
            {"name": "web", "url": f"{pacs.url}/dicom-web"},
            worklist=pacs.address(),
            dicom={"port": pacs.node_port},
        )
        assert pacs.instances() == []
    assert status == 0, lines
    assert "reports come back" in lines["commitment by pacs"]
    assert {"database", "disk", "worklist", "destination web"} <= set(lines)
    assert "device" in lines["method biasrecon"]
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("no_model")
def test_each_peers_failure_says_what_to_change(tmp_path):
    with Orthanc(tmp_path, dicomweb=True) as pacs, Storescp(tmp_path) as plain:
        status, lines = check(
            tmp_path,
            pacs.address(commitment=True, timeout_s=3),
            pacs.address(name="title", ae_title="TYPO"),
            pacs.address(name="port", port=free_port()),
            plain.address(name="plain", commitment=True),
            {"name": "web", "url": f"{pacs.url}/dicomweb"},
            worklist=plain.address(),
            dicom={"port": free_port()},
        )
    advice = {
        "commitment by pacs": "register BIASRECON with port",
        "destination title": "correct ae_title",
        "destination port": "firewall",
        "commitment by plain": "does not accept Storage Commitment",
        "destination web": "DICOMweb root",
        "worklist": "does not accept Modality Worklist",
    }
    assert status == 1
    assert {name for name, line in lines.items() if line.startswith("FAIL")} == set(advice)
    for name, words in advice.items():
        assert words in lines[name]


def test_each_local_failure_says_what_to_change(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        status, lines = check(
            tmp_path,
            listener={"port": taken.getsockname()[1]},
            storage={"min_free_gb": 1e9},
            watch={"path": "nowhere"},
            reconstruction={"model": "none.safetensors"},
        )
    assert status == 1
    assert "another host or port" in lines["listener"]
    assert "min_free_gb" in lines["disk"]
    assert "correct watch.path" in lines["watch folder"]
    assert "[[destinations]]" in lines["destinations"]
    assert "none.safetensors" in lines["method biasrecon"]


@pytest.mark.usefixtures("no_model")
def test_an_allow_list_on_loopback_is_pointed_out(tmp_path):
    _, lines = check(tmp_path, listener={"port": free_port(), "allow": ["10.1.2.3"]})
    assert lines["listener"].startswith("FAIL") and "0.0.0.0" in lines["listener"]


@pytest.mark.usefixtures("no_model")
def test_a_watched_file_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    (tmp_path / "export/exam").mkdir(parents=True)
    (tmp_path / "export/exam/scan.h5").touch()
    # Permissions would not stop root.
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("scan.h5"))
    _, lines = check(tmp_path, watch={"path": "export"})
    assert lines["watch folder"].startswith("FAIL") and "exam/scan.h5" in lines["watch folder"]
