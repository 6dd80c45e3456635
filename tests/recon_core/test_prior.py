import hashlib
import json
from copy import deepcopy

import numpy as np
import pytest
import safetensors.torch
import torch

from recon_core import InputError, reconstruct
from recon_core.methods.biasrecon import network
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.physics.fourier import power
from recon_core.physics.preparation import prepare
from recon_core.prior import unet, winograd
from recon_core.prior.bands import scale_bands
from recon_core.prior.catalog import PACKAGED
from recon_core.prior.files import load_model, save_model
from recon_core.simulation.fields import complex_normal
from tests.recon_core.scans import batch_of, scan

CPU = torch.device("cpu")
SIGMA = torch.tensor([0.1])


@pytest.fixture(scope="module")
def score():
    return load_model(PACKAGED / "score.safetensors", CPU).module


@pytest.fixture(scope="module")
def images():
    clean = torch.from_numpy(scan((61, 50))[1]).to(torch.complex64)
    return clean, clean + SIGMA * complex_normal(np.random.default_rng(0), *clean.shape)


def test_delta_of_one_is_the_unchanged_network(score, images):
    plain, ones = score(images[1], SIGMA), torch.ones(score.skips, 2)
    assert torch.equal(score(images[1], SIGMA, ones), plain)
    for index in range(ones.numel()):
        delta = ones.clone()
        delta.view(-1)[index] = 0.8
        assert not torch.equal(score(images[1], SIGMA, delta), plain)


@pytest.mark.parametrize("shape", [(32, 24), (17, 9), (3, 1)])
def test_the_bands_are_fourier_bands(shape):
    features = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    rows, columns = (torch.fft.fftfreq(size).abs() <= 0.125 + 1e-6 for size in shape)
    gains = torch.where(rows[:, None] & columns, 0.5, 1.5)
    expected = torch.fft.ifft2(torch.fft.fft2(features) * gains).real
    torch.testing.assert_close(scale_bands(features, torch.tensor([0.5, 1.5])), expected)


def test_the_packaged_score_prior_denoises(score, images):
    clean, noisy = images
    assert power(score(noisy, SIGMA) - clean).mean() < 0.3 * power(noisy - clean).mean()


def test_the_guided_prior_starts_as_the_score_prior_but_for_its_limit(score, images, monkeypatch):
    monkeypatch.setattr(network, "DEEP_LIMIT", None)
    real = images[1].abs().to(torch.complex64)  # no phase for the guided prior to take out
    x = torch.stack([real, images[0]], 1)
    guided = GuidedPrior.from_score(score)
    found = guided(0, x, SIGMA, x, torch.ones(x.shape), torch.ones(1, 7), [], None).image[:, 0]
    expected = score(real, SIGMA)
    assert power(found - expected).mean() < 0.01 * power(real - expected).mean()


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (7, 5), (2, 33), (70, 66)])
@pytest.mark.parametrize("learning", ["x", "all"])
def test_winograd_equals_the_direct_convolution_and_its_gradients(size, learning):
    torch.manual_seed(0)
    x, kernel, gain, bias = parts = [
        torch.randn(shape) for shape in ((2, *size, 5), (7, 45), (2, 7), (2, 7))
    ]
    learned = [part.requires_grad_() for part in ([x] if learning == "x" else parts)]
    taps = kernel.view(7, 3, 3, 5).permute(0, 3, 1, 2)
    direct = torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), taps, padding=1).permute(0, 2, 3, 1)
    direct = direct * gain[:, None, None] + bias[:, None, None]
    weights = torch.randn_like(direct)
    expected, found = (
        (y, *torch.autograd.grad((y * weights).sum(), learned))
        for y in (direct, winograd.convolve(*parts))
    )
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * theirs.abs().max().item(), rtol=0)


def test_winograd_follows_a_kernel_that_is_being_trained():
    x, kernel, ones = torch.ones(1, 3, 3, 1), torch.ones(1, 9), torch.ones(1, 1)
    assert winograd.convolve(x, kernel, ones, ones)[0, 1, 1] == pytest.approx(10, abs=1e-4)
    assert winograd.convolve(x, kernel.mul_(2), ones, ones)[0, 1, 1] == pytest.approx(19, abs=1e-4)


def test_packaged_weights_are_small_and_describe_themselves():
    files = list(PACKAGED.glob("*.safetensors"))
    assert sum(file.stat().st_size for file in files) <= 8_000_000
    for file in files:
        model = load_model(file, CPU)
        assert model.kind == file.stem
        assert model.training["step"] == model.training["steps"]


def test_a_saved_model_comes_back(score, images, tmp_path):
    save_model(score, tmp_path / "mine.safetensors", {"seed": 3})
    model = load_model(tmp_path / "mine.safetensors", CPU)
    assert (model.name, model.training) == ("mine", {"seed": 3})
    assert torch.equal(model.module(images[1], SIGMA), score(images[1], SIGMA))


def test_unusable_models_are_refused_with_the_cause(tmp_path):
    kspace, _ = scan()
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickle")
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    safetensors.torch.save_file({}, tmp_path / "newer", {"biasrecon": json.dumps({"format": "9"})})
    causes = {
        tmp_path / "absent": "cannot read",
        tmp_path / "pickle": "cannot read",
        tmp_path / "foreign": "not a BiasRecon model",
        tmp_path / "newer": "format is 9",
        PACKAGED / "score.safetensors": "needs 'sampler'",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            reconstruct(kspace, model=path)


def test_the_deepest_level_cannot_run_away():
    prior = deepcopy(load_model(PACKAGED / "sampler.safetensors", CPU).module)
    for branch in (prior.network.encode[-1], prior.network.middle, prior.network.decode[-1]):
        branch.first.kernel.mul_(8)
    problem = prepare(batch_of(scan((96, 96))[0]), CPU)
    assert sample(prior, problem, 5).abs().max() < 1.5 * problem.zero_filled.abs().max() + 1


def test_a_shallow_step_takes_the_deeper_levels_from_memory():
    torch.manual_seed(0)
    net = unet.UNet(2, 2, 1, (8, 8, 8), memory=True).requires_grad_(False)
    net.up[0].kernel.normal_()
    x, conditions = torch.randn(1, 2, 16, 24), torch.ones(1, 1)
    full, memory = net(x, conditions, None)
    for depth in (1, 2):  # A new network ignores its memory otherwise, so nothing should change.
        shallow, remembered = net(x, conditions, None, memory, depth)
        torch.testing.assert_close((shallow, remembered), (full, memory))
        other, kept = net(2 * x, conditions, None, memory, depth)
        assert all(a is b for a, b in zip(kept[depth:], memory[depth:], strict=True))
        assert not torch.allclose(other, net(2 * x, conditions, None, memory)[0])


def test_rising_is_a_pixel_shuffle_that_keeps_the_channels_last():
    x = torch.randn(2, 12, 3, 5).contiguous(memory_format=torch.channels_last)
    assert torch.equal(unet.rise(x), torch.nn.functional.pixel_shuffle(x, 2))
    assert unet.rise(x).is_contiguous(memory_format=torch.channels_last)


def test_a_sampler_file_without_depths_runs_every_level(tmp_path):
    prior = GuidedPrior((8, 8), steps=8)
    prior.architecture = {"widths": [8, 8], "steps": 8, "cg_steps": 5}
    save_model(prior, tmp_path / "first.safetensors", {})
    assert load_model(tmp_path / "first.safetensors", CPU).module.depths == [2] * 8


@pytest.mark.parametrize("depths", [[2], [1, 2], [2, 0], [2, 3]])
def test_depths_that_cannot_run_are_refused(depths, tmp_path):
    prior = GuidedPrior((8, 8), steps=2)
    prior.architecture["depths"] = depths
    save_model(prior, tmp_path / "odd.safetensors", {})
    with pytest.raises(InputError, match="do not fit"):
        load_model(tmp_path / "odd.safetensors", CPU)


@pytest.mark.parametrize("steps", [1, 3, 9])
def test_another_step_count_keeps_the_ends_of_the_schedule(steps):
    prior = load_model(PACKAGED / "sampler.safetensors", CPU).module
    other = prior.with_steps(steps)
    before, after = (each.tuning.view(6, -1) for each in (prior, other))
    assert (other.steps, len(other.depths), after.shape[1]) == (steps, steps, steps + 1)
    torch.testing.assert_close(after[:, :2], before[:, :2])
    torch.testing.assert_close(after[:, -1], before[:, -1 if steps > 1 else 1])


def test_the_first_releases_sampler_file_fits_its_architecture(tmp_path):
    """The hash is of the names and shapes in the file that 0.1.0 packaged."""
    first = {"widths": [48, 96, 112], "steps": 6, "cg_steps": 5, "depths": [3, 3, 2, 1, 2, 1]}
    prior = GuidedPrior(**first)
    layout = sorted((name, *tensor.shape) for name, tensor in prior.state_dict().items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:16] == "7816b3e5152dda44"
    prior.architecture = first
    save_model(prior, tmp_path / "first.safetensors", {})
    frames = scan(slices=2)[0][:, None]
    assert reconstruct(frames, model=tmp_path / "first.safetensors").image.any((1, 2, 3)).all()
