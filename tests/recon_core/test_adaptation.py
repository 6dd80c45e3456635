from dataclasses import replace

import numpy as np
import pytest
import torch

from recon_core import Measurements, Options, adapt, reconstruct, solve
from recon_core.methods.biasrecon import adaptation
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.physics import preparation
from recon_core.physics.solvers import Adam
from recon_core.simulation.masks import gaussian_points
from tests.recon_core.scans import psnr, scan


@pytest.fixture
def eager_fpc(monkeypatch):
    """A single slice gets the updates of a long scan."""
    monkeypatch.setattr(adaptation, "IMAGES_PER_UPDATE", 1)


def with_noise_scan(kspace, sigma):
    return Measurements(kspace, noise=np.eye(kspace.shape[1], dtype=np.complex64) * 2 * sigma**2)


def test_gamma_falls_as_noise_rises():
    found = [reconstruct(scan((96, 64), 8, noise=n)[0]).adaptation for n in (0.005, 0.02, 0.06)]
    assert found[0].noise_level < found[1].noise_level < found[2].noise_level
    assert found[0].gamma > found[1].gamma > found[2].gamma


def test_either_adaptation_can_be_switched_off(eager_fpc):
    kspace, _ = scan()
    both, without_fpc = (reconstruct(kspace, fpc=on).adaptation for on in (True, False))
    assert {gain for step in without_fpc.course for gain in step.delta} == {1.0}
    assert (without_fpc.delta_kept, without_fpc.fpc_stop) == (None, 0)
    assert without_fpc.noise_factor == both.noise_factor
    without_rpa = reconstruct(kspace, rpa=False).adaptation
    assert {step.gamma for step in without_rpa.course} == {without_rpa.gamma}
    assert set(without_rpa.course[-1].delta) != {1.0}
    assert (without_rpa.gamma_kept, without_rpa.rpa_stop) == (None, 0)


@pytest.mark.parametrize("wrong_by", [0.1, 10])
def test_the_data_overrules_a_wrong_noise_scan(wrong_by):
    kspace, truth = scan((128, 96), 8, noise=0.03, acceleration=4)
    right, wrong = (reconstruct(with_noise_scan(kspace, 0.03 * f)).image for f in (1, wrong_by))
    assert psnr(wrong, truth) > psnr(right, truth) - 1


def test_rpa_finds_the_noise_that_the_estimate_missed(monkeypatch):
    kspace, truth = scan((128, 96), 4, noise=0.03, acceleration=4)
    estimate = preparation.estimate_noise
    monkeypatch.setattr(preparation, "estimate_noise", lambda samples: estimate(samples) / 8)
    result = reconstruct(kspace)
    unsearched = solve(Measurements(kspace), replace(result.adaptation, noise_factor=1), Options())
    assert 4 < result.adaptation.noise_factor < 20
    assert psnr(result.image, truth) > psnr(unsearched, truth) + 1


def test_a_short_scan_of_points_is_not_solved_again_and_again():
    kspace, _ = scan(slices=8, acceleration=1)
    kspace *= gaussian_points(np.random.default_rng(0), kspace.shape[2:], 3, 12)
    short, long = (adapt(Measurements(kspace[:n]), Options()) for n in (1, 8))
    assert short.rpa_stop == 0 < long.rpa_stop


def test_a_harmful_fit_is_not_kept(monkeypatch, eager_fpc):
    kspace, _ = scan((96, 64))
    plain = reconstruct(kspace, fpc=False, rpa=False).image
    monkeypatch.setattr(adaptation, "DELTA_RATE", 5.0)
    result = reconstruct(kspace, rpa=False)
    assert max(abs(gain - 1) for gain in result.adaptation.course[-1].delta) == 1
    assert result.adaptation.delta_kept is False
    np.testing.assert_array_equal(result.image, plain)


def test_fpc_repairs_the_image_of_a_miscalibrated_prior(monkeypatch, eager_fpc):
    forward = GuidedPrior.forward

    def with_weak_skips(prior, *arguments):
        *others, delta, frames = arguments
        weakened = 0.4 * (torch.ones(prior.skips, 2) if delta is None else delta)
        return forward(prior, *others, weakened, frames)

    monkeypatch.setattr(GuidedPrior, "forward", with_weak_skips)
    monkeypatch.setattr(adaptation, "DELTA_RATE", 0.08)  # as far as the longest scan's fit goes
    kspace, truth = scan((128, 64), 8, slices=4, acceleration=4)
    adapted, plain = (reconstruct(kspace, fpc=on, rpa=False) for on in (True, False))
    assert adapted.adaptation.delta_kept
    assert psnr(adapted.image, truth) > psnr(plain.image, truth) + 0.3


@pytest.mark.parametrize("acceleration", [1, 3])
def test_the_fit_never_sees_the_samples_that_judge_it(monkeypatch, acceleration, eager_fpc):
    calls, error = [], adaptation._Split.error

    def record(split, *rest):
        masks = (each.cartesian.mask.flatten() for each in (split.given, split.held_out))
        calls.append((torch.is_grad_enabled(), *masks))
        return error(split, *rest)

    monkeypatch.setattr(adaptation._Split, "error", record)
    reconstruct(scan(slices=2, acceleration=acceleration)[0])
    judge = calls[-1][2]
    assert judge.any()
    assert not judge.roll(32)[25:39].any()  # the calibration lines, which the maps have seen
    assert not any((given & held_out).any() for _, given, held_out in calls)
    fitting = [given | held_out for is_fitting, given, held_out in calls if is_fitting]
    assert fitting
    assert not any((seen & judge).any() for seen in fitting)


def test_a_fit_that_has_not_moved_ties_with_its_baseline(monkeypatch, eager_fpc):
    monkeypatch.setattr(adaptation, "DELTA_RATE", 0.0)
    for margin, is_kept in ((1e-3, False), (-1e-3, True)):
        monkeypatch.setattr(adaptation, "MARGIN", margin)
        assert reconstruct(scan()[0]).adaptation.delta_kept is is_kept


def test_adam_takes_the_steps_of_torchs():
    ours, theirs = (torch.ones(3, requires_grad=True) for _ in range(2))
    optimisers = Adam(ours, 0.1), torch.optim.Adam([theirs], 0.1)
    for _ in range(4):
        theirs.grad = None
        for value, optimiser in zip((ours, theirs), optimisers, strict=True):
            (value**3 * torch.arange(3)).sum().backward()
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_an_asymmetric_echo_is_adapted_on_too():
    kspace, _ = scan((64, 80))
    kspace[..., :20] = 0
    assert 0 < reconstruct(kspace).adaptation.held_out_error < 0.8
