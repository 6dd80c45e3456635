import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from adapters.mrd.compose import compose
from adapters.scan import Identity
from recon_core import reconstruct
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.prior.catalog import PACKAGED
from recon_core.prior.denoiser import ScorePrior
from recon_core.prior.files import load_model
from recon_core.prior.unet import place
from recon_core.simulation.phantom import head_kspace
from recon_core.training import loop, modl_training, sampler_tuning, score_matching, stages
from recon_core.training.loop import Plan
from recon_core.training.score_matching import ScoreMatching
from tests.node.commands import biasrecon
from tests.research import accelerated, small_adm, write_corpus, write_dicom

SCORE = ("--stage", "score", "--steps", 2)


@pytest.fixture(autouse=True)
def little_validation(monkeypatch):
    monkeypatch.setattr(sampler_tuning, "VALIDATION_SCANS", 1)
    monkeypatch.setattr(modl_training, "VALIDATION_SCANS", 1)
    monkeypatch.setattr(score_matching, "VALIDATION_SAMPLES", 1)


@pytest.fixture
def corpus(tmp_path):
    write_corpus(tmp_path / "corpus")
    return tmp_path / "corpus"


def train(*arguments):
    result = biasrecon("train", *arguments)
    assert result.status == 0, result.err
    return result


def record(path):
    return load_model(path, torch.device("cpu")).training


def assert_same_weights(first, second, atol=0):
    torch.testing.assert_close(load_file(first), load_file(second), rtol=0, atol=atol)


def test_the_command_is_the_library_recipe(tmp_path):
    slices = write_corpus(tmp_path / "corpus")
    train(tmp_path / "corpus", "-o", tmp_path / "out", "--steps", 2, "--seed", 3)

    score, sampler = tmp_path / "score.safetensors", tmp_path / "sampler.safetensors"
    torch.manual_seed(3)
    place(prior := ScorePrior(), torch.device("cpu"))
    loop.train(ScoreMatching(prior, slices, 3), Plan(2, 2e-3), score, print)
    guided = GuidedPrior.from_score(load_model(score, torch.device("cpu")).module)
    place(guided, torch.device("cpu"))
    loop.train(sampler_tuning.SamplerTuning(guided, slices, 3), Plan(2, 1e-3, 2), sampler, print)

    for path in (score, sampler):
        assert_same_weights(path, tmp_path / "out" / path.name)
    result = reconstruct(accelerated()[0], model=tmp_path / "out" / sampler.name)
    assert (
        result.provenance.model_sha256
        != load_model(PACKAGED / sampler.name, torch.device("cpu")).sha256
    )


def test_an_interrupted_run_ends_as_an_unbroken_one(corpus, tmp_path, monkeypatch):
    arguments = (corpus, "--stage", "score", "--steps", 4, "--rate", 0.1, "-o")
    train(*arguments, tmp_path / "whole")
    pose, asked = ScoreMatching.pose, []

    def interrupted_once(task, turn):
        asked.append(turn.step)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return pose(task, turn)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(ScoreMatching, "pose", interrupted_once)
    assert biasrecon("train", *arguments, tmp_path / "broken").status != 0
    train(*arguments, tmp_path / "broken")
    assert asked == [0, 1, 2, 2, 3]
    assert_same_weights(tmp_path / "whole/score.safetensors", tmp_path / "broken/score.safetensors")


def test_a_checkpoint_of_other_images_is_not_resumed(corpus, tmp_path):
    train(corpus, *SCORE, "-o", tmp_path)
    write_corpus(corpus, seed=1)
    result = biasrecon("train", corpus, *SCORE, "-o", tmp_path)
    assert result.status == 1 and "other data or settings" in result.err


def test_a_model_without_a_checkpoint_is_not_overwritten(corpus, tmp_path):
    (tmp_path / "score.safetensors").write_text("mine")
    assert "exists already" in biasrecon("train", corpus, *SCORE, "-o", tmp_path).err
    assert (tmp_path / "score.safetensors").read_text() == "mine"


def test_two_processes_train_as_one_with_twice_the_samples(corpus, tmp_path):
    arguments = [corpus, *SCORE, "--rate", 0.1, "--device", "cpu", "-o"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = ["--no-python", sys.executable, "-c", "from node.cli import main; main()", "train"]
    command = [*torchrun, *local, *program, *map(str, arguments), tmp_path / "two"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    train(*arguments, tmp_path / "one", "--samples", 2)
    train(*arguments, tmp_path / "half")

    two, one, half = (tmp_path / name / "score.safetensors" for name in ("two", "one", "half"))
    assert record(two)["devices"] == 2
    assert_same_weights(two, one, atol=2e-4)
    with pytest.raises(AssertionError):
        assert_same_weights(two, half, atol=2e-4)


def test_fine_tuning_starts_from_the_packaged_weights(corpus, tmp_path):
    train(corpus, "--from", "packaged", "--steps", 1, "-o", tmp_path)
    for name in ("score.safetensors", "sampler.safetensors"):
        assert (
            record(tmp_path / name)["start_sha256"]
            == load_model(PACKAGED / name, torch.device("cpu")).sha256
        )
        assert_same_weights(tmp_path / name, PACKAGED / name, atol=2e-3)


def test_fine_tuning_can_change_the_samplers_steps(corpus, tmp_path):
    options = ("--stage", "sampler", "--from", "packaged", "--sampler-steps", 3)
    train(corpus, *options, "--steps", 1, "-o", tmp_path)
    prior = load_model(tmp_path / "sampler.safetensors", torch.device("cpu")).module
    assert (prior.steps, prior.depths) == (3, [3, 3, 1])


def test_modl_trains_and_reconstructs(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(modl_training, "SINGLE_UNROLL_STEPS", 1)
    train(corpus, "--stage", "modl", "--steps", 2, "-o", tmp_path)
    model = tmp_path / "modl.safetensors"
    assert load_model(model, torch.device("cpu")).module.tuning != 0
    assert reconstruct(accelerated()[0], "modl", model=model).image.any()


def test_the_papers_network_trains(corpus, tmp_path, monkeypatch):
    pytest.importorskip("diffusers")
    network = stages._network
    monkeypatch.setattr(
        stages, "_network", lambda *a: small_adm() if a[2] == "paper" else network(*a)
    )
    train(corpus, "--size", "paper", "--steps", 1, "-o", tmp_path)
    model = load_model(tmp_path / "score.safetensors", torch.device("cpu"))
    assert (model.kind, model.training["rate"], model.training["samples"]) == ("adm", 1e-4, 4)
    assert not (tmp_path / "sampler.safetensors").exists()


def test_the_anatomy_filter(corpus, tmp_path):
    train(corpus, *SCORE, "--anatomy", "Knee", "-o", tmp_path)
    assert record(tmp_path / "score.safetensors")["anatomies"] == ["knee"]
    result = biasrecon("train", corpus, "--anatomy", "liver", "-o", tmp_path)
    assert result.status == 1 and "no anatomy 'liver', only brain, knee" in result.err


def test_a_file_of_frames_is_one_subject(corpus, tmp_path):
    frames = np.random.default_rng(0).integers(1000, size=(5, 2, 64, 64))
    np.savez(tmp_path / "cine.npz", images=frames)
    train(corpus, tmp_path / "cine.npz", *SCORE, "-o", tmp_path)
    assert "series" in record(tmp_path / "score.safetensors")["anatomies"]
    np.savez(tmp_path / "cine.npz", images=frames[0])
    assert "not (frames, slices" in biasrecon("train", tmp_path / "cine.npz", "-o", tmp_path).err


def test_a_sites_mixed_folder(tmp_path):
    site, kspace = tmp_path / "site", head_kspace(2, 4, (64, 64), 0.01)
    site.mkdir()
    scan = compose(kspace, identity=Identity(patient_id="SECRET1"))
    scan.save(site / "full.h5")
    compose(accelerated()[0]).save(site / "fast.h5")
    with h5py.File(site / "file1.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = kspace.swapaxes(2, 3), scan.xml
        file.attrs["patient_id"] = "SECRET1"
    write_dicom(site / "IM1", np.arange(64 * 64).reshape(64, 64), PatientID="SECRET2")
    (site / "notes.txt").write_text("hello")

    result = train(site, *SCORE, "-o", tmp_path / "out")
    assert "5 slices of 2 subjects" in result.err
    assert "fast.h5: not fully sampled" in result.err and "notes.txt" in result.err
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert biasrecon("train", site / "fast.h5", "-o", tmp_path / "out").status == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--stage", "sampler"], 1, "starts from a score prior"),
        (["--stage", "modl", "--from", PACKAGED / "score.safetensors"], 1, "kind 'score'"),
        (["--from", "nowhere.safetensors"], 1, "cannot read the model"),
        (["--device", "cuda:99"], 1, "no device"),
        (["--size", "large", "--from", "packaged"], 2, "--size"),
        (["missing"], 1, "No such file"),
    ],
)
def test_bad_requests_name_their_cause(corpus, tmp_path, arguments, status, cause):
    result = biasrecon("train", corpus, *arguments, "-o", tmp_path)
    assert result.status == status and cause in result.err
