import os
import re
import signal
import subprocess
from itertools import takewhile
from subprocess import PIPE, STDOUT

import pydicom

from node.records.states import IN_PROGRESS, State
from tests.node.commands import biasrecon
from tests.node.console.clinic import Client
from tests.node.running import SERVE


def test_the_demo_goes_from_k_space_to_a_pacs_and_a_picture(tmp_path, monkeypatch):
    with monkeypatch.context() as real_node:
        real_node.setenv("BIASRECON_DATA_DIR", str(tmp_path / "real"))
        output = biasrecon("demo", "-o", tmp_path)
    assert not (tmp_path / "real").exists()
    assert output.status == 0, output.err
    [folder] = tmp_path.iterdir()
    psnr = {name: float(value) for name, value in re.findall(r"(\S+) +([\d.]+) dB", output.out)}
    assert psnr["BiasRecon"] > psnr["SENSE"] > psnr["Zero-filled"]
    assert "committed" in output.out and "γ (gamma)" in output.out
    assert (folder / "before-after.png").read_bytes().startswith(b"\x89PNG")
    assert biasrecon("inspect", folder / "scan.h5").status == 0
    files = [pydicom.dcmread(path) for path in folder.glob("pacs/*/*.dcm")]
    assert len({file.SeriesInstanceUID for file in files}) == 2
    assert biasrecon("audit", "verify", "--config", folder / "biasrecon.toml").status == 0


def test_the_served_demo_has_a_scan_in_every_lasting_state_and_stops_on_ctrl_c(tmp_path):
    command = [SERVE[0], "demo", "--serve", "-o", tmp_path]
    with subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True, process_group=0) as demo:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            access = dict(re.findall(r"(?m)^(Console|Name|Password) +(\S+)", printed))
            assert len(access) == 3, printed
            client = Client(access["Console"])
            start = client.log_in(access["Name"], access["Password"]).text
            scans = client.get("/export?format=json").json()
        finally:
            os.killpg(demo.pid, signal.SIGINT)
        assert demo.stdout.read() == "" and demo.wait() == 0
    assert {scan["state"] for scan in scans} == set(State) - IN_PROGRESS
    for words in ("Assign the exam", "It stands out", "To remove from a PACS", "is away"):
        assert words in start
