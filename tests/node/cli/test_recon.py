import sys

import numpy as np
import pydicom

from adapters.scan import Identity, Scanner
from tests.node.commands import biasrecon
from tests.scans import small_scan


def test_by_default_the_ai_series_has_a_conventional_one_beside_it(tmp_path):
    status, out, _ = biasrecon("recon", small_scan().save(tmp_path / "a"), "-o", tmp_path / "out")
    folders = sorted((tmp_path / "out").iterdir())
    assert (status, [folder.name for folder in folders]) == (0, ["01-biasrecon", "01-sense"])
    files = [pydicom.dcmread(path) for folder in folders for path in folder.iterdir()]
    assert [file.PatientID for file in files] == ["P1"] * 4
    assert len({file.StudyInstanceUID for file in files}) == 1
    assert "unverified" not in out


def test_one_folder_never_mixes_or_loses_two_scans(tmp_path):
    for patient in ("P1", "P2", "P1"):
        path = small_scan(patient).save(tmp_path / "a")
        biasrecon("recon", path, "-o", tmp_path / "out", "--method", "sense")
    found = {p.parent.name: pydicom.dcmread(p).PatientID for p in tmp_path.glob("out/*/*.dcm")}
    assert found == {"01-sense": "P1", "01-sense-2": "P2"}


def test_a_refusal_by_the_core_is_one_line_and_leaves_nothing(tmp_path):
    raw = small_scan()
    raw.data[0][0, 0] = np.inf
    status, _, err = biasrecon("recon", raw.save(tmp_path / "a"), "-o", tmp_path / "out")
    assert (status, err.count("\n"), "infinity" in err) == (1, 1, True)
    assert not list(tmp_path.glob("out/*"))


def test_inspect_follows_the_configuration_and_prints_no_control_codes(tmp_path):
    raw = small_scan(identity=Identity("007", "[b]A\x9b2J"), scanner=Scanner("Acme", serial="9"))
    status, out, _ = biasrecon("inspect", raw.save(tmp_path / "a.dat"))
    assert status == 0
    for text in ('"007"', r"[b]A\x9b2J", "2 × 32 rows", "reconstructed and held", "unverified"):
        assert text in out
    copy = "import shutil, sys; shutil.copy(*sys.argv[1:])"
    (tmp_path / "node.toml").write_text(f"""
        data_dir = "data"
        scanners = [{{serial = "9", orientation_verified = true}}]
        watch.path = "export"
        [[watch.converters]]
        pattern = "*.dat"
        command = ["{sys.executable}", "-c", "{copy}", "{{input}}", "{{output}}"]
    """)
    out = biasrecon("inspect", tmp_path / "a.dat", "--config", tmp_path / "node.toml")[1]
    assert "unverified" not in out


def test_inspect_names_the_patient_of_a_refused_scan(tmp_path):
    status, out, err = biasrecon("inspect", small_scan().take(range(30)).save(tmp_path / "a"))
    assert (status, '"P1"' in out, "stopped early" in err) == (1, True, True)


def test_the_files_of_one_call_share_a_protocols_scale(tmp_path):
    paths = []
    for gain in (1, 3):
        raw = small_scan()
        for readout in raw.data:
            readout *= gain
        paths.append(raw.save(tmp_path / f"{gain}.h5"))
    biasrecon("recon", *paths, "-o", tmp_path / "out", "--method", "sense", "--phase")
    found = {p.parent.name: pydicom.dcmread(p) for p in tmp_path.glob("out/*/0001.dcm")}
    first, second = (found[name].pixel_array for name in ("01-sense", "01-sense-2"))
    np.testing.assert_allclose(second, 3 * first, atol=4)
    assert found["02-sense"].RescaleType == "rad"
