import re

import pydicom

from tests.node.commands import biasrecon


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
