"""The install page's steps as they are printed, and then the manual's commands on that node."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.docs.pages import ROOT, blocks, mentioned_commands, section, shown_commands
from tests.node.commands import biasrecon
from tests.node.running import HOST, eventually
from tests.peers import Orthanc
from tests.programs import free_port


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("first"), str(free_port())
    steps = blocks(section("docs/install.md", "A first scan into your PACS"), "sh")
    prepare, serve, copy, look = steps
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ports = {"BIASRECON_LISTENER__PORT": port, "BIASRECON_CONSOLE__PORT": str(free_port())}
    shell = {"cwd": folder, "env": os.environ | {"PATH": path} | ports}
    log = folder / "log"

    def run(step):
        return subprocess.check_output(["bash", "-ec", step], text=True, **shell)

    with Orthanc(tmp_path_factory.mktemp("pacs"), DicomAet="ORTHANC") as pacs:
        run(prepare.replace("4242", str(pacs.port)))
        with log.open("w") as file:
            process = subprocess.Popen(["bash", "-ec", f"exec {serve}"], stderr=file, **shell)
        try:
            run(copy)
            eventually(lambda: "is delivered" in log.read_text() or process.poll(), 600)
            yield SimpleNamespace(folder=folder, port=port, pacs=pacs, listing=run(look))
        finally:
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 0, log.read_text()


def test_the_sample_goes_from_the_watch_folder_into_orthanc(node):
    assert "delivered" in node.listing and "DEMO-001" in node.listing
    files = node.pacs.datasets()
    patients = {(file.PatientID, str(file.PatientName)) for file in files}
    assert patients == {("DEMO-001", "Phantom^Head")}
    assert len({file.SeriesInstanceUID for file in files}) == 2


def test_the_commands_of_the_manual_work_on_that_node(node, monkeypatch):
    monkeypatch.chdir(node.folder)
    monkeypatch.setenv("BIASRECON_CONFIG", "biasrecon.toml")
    [scan] = json.loads(biasrecon("audit", "list", "--json").out)
    ours = {
        "/etc/biasrecon.toml": "biasrecon.toml",
        "node.toml": "biasrecon.toml",
        "/mnt/backup/biasrecon": "backup",
        "scan.h5": "raw-export/scan.h5",
        "node": HOST,
        "9002": node.port,
        "MR1": scan["scanner"],
        "ID": scan["id"],
        "SCAN": scan["id"],
        "2.25.1234…": node.pacs.datasets()[0].SOPInstanceUID,
        "5120:9f2c…": biasrecon("audit", "verify").out.split()[-1],
    }
    pages = {page.stem: page.read_text() for page in ROOT.glob("docs/*.md")}
    commands = mentioned_commands(pages["audit"])
    for name in ("audit", "operations", "scanner-setup", "pacs-setup", "identity"):
        commands += shown_commands(pages[name])
    # This node runs already, and has no worklist.
    commands = [words for words in commands if not {"serve", "--order"} & {*words}]
    assert len(commands) > 10
    for words in commands:
        output = biasrecon(*(ours.get(word, word) for word in words))
        assert output.status == 0, (words, output.err)
    eventually(lambda: "00123" in {file.PatientID for file in node.pacs.datasets()})
