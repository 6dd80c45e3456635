"""Real clients. No package registry carries them, so these tests run where they were built."""

import os
import shutil
import subprocess
import sys

import h5py
import pytest

from node.pipeline import open_scan, reconstruct_scan
from recon_core.types import Options
from tests.node.intake.ports import ended, listening
from tests.scans import small_scan


def gadgetron_client():
    return [
        shutil.which("gadgetron_ismrmrd_client") or pytest.skip("no gadgetron_ismrmrd_client"),
        "-f",
    ]


def python_client():
    script = os.environ.get("MRD_PYTHON_CLIENT") or pytest.skip("MRD_PYTHON_CLIENT is not set")
    return [sys.executable, script]


@pytest.mark.parametrize("client", [gadgetron_client, python_client])
@pytest.mark.parametrize("return_images", [False, True])
def test_a_scan_with_a_noise_dependency(client, return_images, spool, tmp_path):
    raw = small_scan()
    dependency = b"<dependencyType>Noise</dependencyType><measurementID>1</measurementID>"
    raw.xml = raw.xml.replace(
        b"</protocolName>",
        b"</protocolName><measurementDependency>%s</measurementDependency>" % dependency,
    )

    def reconstruct(name, _):
        (done,) = reconstruct_scan(open_scan(spool[name].raw), Options("sense"))
        return done.images.save(tmp_path / "images").parent

    command = [
        *client(),
        raw.save(tmp_path / "scan.h5"),
        "-a",
        "127.0.0.1",
        "-o",
        tmp_path / "out.h5",
    ]
    with listening(spool, wait_for_images=reconstruct, return_images=return_images) as listener:
        run = subprocess.run([*command, "-p", str(listener.port)], capture_output=True, timeout=120)
    (entry,) = ended(spool)
    assert (run.returncode, entry.ending().state) == (0, "queued")
    assert entry.id.encode() in run.stdout + run.stderr
    assert open_scan(entry.raw).slice_count == 2
    if return_images:
        with h5py.File(tmp_path / "out.h5") as file:
            assert [group["image_1/data"].shape for group in file.values()] == [(2, 1, 1, 32, 32)]
