import numpy as np
import pytest
import torch

from recon_core import InputError, reconstruct
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.prior.denoiser import ScorePrior
from recon_core.prior.files import load_model
from recon_core.simulation.objects import random_shapes
from recon_core.training import loop, sampler_tuning, score_matching
from recon_core.training.corpus import Corpus, split_by_subject
from recon_core.training.examples import FRAME_LAYOUTS, STILL_LAYOUTS, Examples
from recon_core.training.loop import Plan, train
from recon_core.training.muon import Muon
from recon_core.training.sampler_tuning import SamplerTuning
from recon_core.training.score_matching import ScoreMatching
from recon_core.types import Slice
from tests.recon_core.scans import scan

WIDTHS = (8, 8)


@pytest.fixture(scope="module")
def slices():
    rng = np.random.default_rng(0)
    return [Slice(random_shapes(rng, 80).numpy(), f"s{index % 4}") for index in range(8)]


def score_task(slices):
    torch.manual_seed(0)
    return ScoreMatching(ScorePrior(WIDTHS), slices, seed=0)


def test_no_subject_is_on_both_sides_of_the_split():
    rng = np.random.default_rng(0)
    subjects = rng.integers(60, size=400)
    slices = [Slice(np.zeros(1), f"s{subject}", f"a{rng.integers(2)}") for subject in subjects]
    training, validation = ({item.subject for item in side} for side in split_by_subject(slices))
    assert training and validation and not training & validation
    with pytest.raises(InputError, match="two subjects"):
        split_by_subject(slices[:1])


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    optimisers = (
        Muon([ours], 0.1),
        torch.optim.Muon([theirs], 0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(5, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()


def test_training_improves_validation(slices, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "WARM_UP_STEPS", 1)
    task = score_task(slices)
    before = task.validate()
    train(task, Plan(40, 1e-2), tmp_path / "score.safetensors", lambda _: None)
    assert task.validate() > before + 0.5


def test_a_resumed_run_equals_an_unbroken_one(slices, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(score_matching, "VALIDATION_SAMPLES", 1)
    plan, whole, broken = Plan(9, 1e-2), tmp_path / "whole", tmp_path / "broken"

    def interrupt(report):
        if report.step == 6:
            raise KeyboardInterrupt

    train(score_task(slices), plan, whole, lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        train(score_task(slices), plan, broken, interrupt)
    reports = []
    train(score_task(slices), plan, broken, reports.append)
    assert [report.step for report in reports] == [7, 8, 9]
    assert broken.read_bytes() == whole.read_bytes()


def test_a_tuned_sampler_reconstructs(slices, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler_tuning, "VALIDATION_SCANS", 1)
    model, path = GuidedPrior(WIDTHS, steps=2), tmp_path / "site.safetensors"
    train(SamplerTuning(model, slices, seed=0), Plan(6, 1e-2), path, lambda _: None)
    assert model.tuning.any()
    result = reconstruct(scan()[0], model=path)
    assert (result.provenance.model_name, len(result.adaptation.delta)) == ("site", 8)


def test_a_run_by_the_clock_ends_and_records_its_steps(slices, tmp_path):
    reports = []
    train(score_task(slices), Plan(None, 1e-2, minutes=0.005), tmp_path / "timed", reports.append)
    record = load_model(tmp_path / "timed", torch.device("cpu")).training
    assert record["steps"] == record["step"] == len(reports)
    assert [report.progress >= 1 for report in reports] == [False] * (len(reports) - 1) + [True]


@pytest.mark.parametrize("layout", [*STILL_LAYOUTS[-5:-3], STILL_LAYOUTS[-1], FRAME_LAYOUTS[0]])
def test_an_examples_data_is_its_truth_measured_with_noise(slices, layout):
    ((_, example),) = Examples(Corpus(slices), [layout], seed=1).first(1, torch.device("cpu"))
    assert example.truth.shape[2:] == (layout.columns, layout.lines)
    assert len(example.truth) % layout.frames == 0
    error = example.data - example.problem.encoding.sample(example.truth)
    samples = example.mask.expand(error.shape).sum()
    assert 0.2 < error.norm() / (2 * samples).sqrt() / example.noise.mean() < 5
