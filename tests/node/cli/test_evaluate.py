import csv
import shutil

import h5py
import numpy as np
import pytest
import torch

from adapters.mrd.compose import compose
from recon_core.evaluation import contenders
from recon_core.prior.catalog import PACKAGED
from recon_core.prior.files import load_model, save_model
from recon_core.simulation.phantom import head_kspace
from tests.node.commands import biasrecon
from tests.research import accelerated, head_case

pytest.importorskip("sklearn")
QUICK = ("--no-lpips", "--method", "sense", "--mask", "uniform2")


@pytest.fixture
def scan(tmp_path):
    np.savez(tmp_path / "head.npz", kspace=head_case().kspace)
    return tmp_path / "head.npz"


def evaluate(output, *arguments):
    result = biasrecon("evaluate", *arguments, "-o", output)
    assert result.status == 0, result.err
    with (output / "results.csv").open() as file:
        return result, list(csv.DictReader(file))


def test_the_report_has_its_tables_and_figures_and_names_stay_text(tmp_path):
    for seed, domain in enumerate(["=brain", "_<b>$\\knee$"]):
        (tmp_path / "data" / domain).mkdir(parents=True)
        np.savez(tmp_path / "data" / domain / "a.npz", kspace=head_case((96, 96), 2, seed).kspace)
    methods = ("--method", "zero-filled", "--method", "biasrecon", "--brief", "zero-filled")
    scans = ("--mask", "uniform2", "--mask", "2d-gaussian4", "--noise", 0, "--noise", 0.05)
    result, rows = evaluate(tmp_path / "out", tmp_path / "data", "--no-lpips", *methods, *scans)

    assert len(rows) == 2 * (1 + 2 * 4 + 1) and rows[0]["domain"] == "'=brain"
    first = [r for r in rows[:10] if (r["mask"], r["noise"]) == ("uniform2", "0")]
    psnr = {(r["method"], r["fpc"], r["rpa"]): float(r["psnr"]) for r in first}
    assert psnr["biasrecon", "True", "True"] > psnr["zero-filled", "True", "True"] + 3
    page = (tmp_path / "out/report.html").read_text()
    for text in (page, result.out):
        assert f"{psnr['biasrecon', 'True', 'True']:.2f}" in text
        for part in ("by domain", "by mask", "by added noise", "FPC and RPA in", "not available"):
            assert part in text
    assert "_&lt;b&gt;$" in page and "_<b>" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 2 * 6 + 2


def test_each_kind_of_file_gives_the_same_scores(tmp_path):
    kspace, data = head_kspace(5, 4, (48, 40), 0.01), tmp_path / "data"
    data.mkdir()
    np.savez(data / "npz.npz", kspace=kspace)
    compose(kspace).save(data / "mrd.h5")
    with h5py.File(data / "fastmri.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = kspace.swapaxes(2, 3), compose(kspace).xml
    np.savez(data / "fast.npz", kspace=accelerated()[0])

    result, rows = evaluate(data / "out", data, *QUICK, "--slices", 2, "--domains", "prefix")
    assert "fast.npz: not fully sampled" in result.err
    assert [row["domain"] for row in rows[::2]] == ["fastmri", "mrd", "npz"]
    assert [row["case"][-7:] for row in rows] == ["slice 1", "slice 3"] * 3
    assert [row["psnr"] for row in rows] == [rows[0]["psnr"], rows[1]["psnr"]] * 3


def test_only_what_has_changed_is_computed_again(scan, tmp_path, monkeypatch):
    ran, run = [], contenders.CoreMethod.run
    monkeypatch.setattr(
        contenders.CoreMethod, "run", lambda it, s: ran.append(it.options.method) or run(it, s)
    )
    model = shutil.copy(PACKAGED / "sampler.safetensors", tmp_path / "mine.safetensors")

    def computed(*more):
        ran.clear()
        default = ("--method", "biasrecon", "--no-ablation", "--model", model)
        evaluate(tmp_path / "out", scan, *QUICK, *default, *more)
        return ran

    assert computed() == ["sense", "biasrecon"]
    assert computed() == []
    assert computed("--redo", "sense") == ["sense"]
    save_model(load_model(model, torch.device("cpu")).module, model, {"note": "other weights"})
    assert computed() == ["biasrecon"]
    assert computed("--noise", 0.01) == ["sense", "biasrecon"]


def test_without_its_network_lpips_is_left_out(scan, tmp_path, monkeypatch):
    def offline(*_):
        raise RuntimeError("no network")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    result, rows = evaluate(tmp_path / "out", scan, *QUICK[1:])
    assert "LPIPS is left out" in result.err and rows[0]["lpips"] == ""


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--mask", "spiral4"], 1, "no mask 'spiral4'"),
        (["--method", "magic"], 2, "magic"),
        (["--noise", "nan"], 1, "noise"),
        (["--model", PACKAGED / "score.safetensors"], 1, "which is not compared"),
        (["--lpips", "--vgg", PACKAGED / "score.safetensors"], 1, "does not hold VGG-16"),
        ([__file__], 1, "not an MRD"),
    ],
)
def test_bad_requests_name_their_cause(scan, tmp_path, arguments, status, cause):
    result = biasrecon("evaluate", scan, *QUICK, *arguments, "-o", tmp_path / "out")
    assert result.status == status and cause in result.err
