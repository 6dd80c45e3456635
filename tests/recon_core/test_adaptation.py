import numpy as np
import pytest
import torch

from recon_core import Options, reconstruct
from recon_core.methods.biasrecon import adaptation
from recon_core.physics.preparation import prepare
from recon_core.physics.solvers import Adam
from recon_core.prior.files import PACKAGED, load_model
from tests.recon_core.scans import batch_of, scan


def test_gamma_falls_as_noise_rises():
    found = [reconstruct(scan((96, 64), 8, noise=n)[0]).adaptation for n in (0.005, 0.02, 0.06)]
    assert found[0].noise_level < found[1].noise_level < found[2].noise_level
    assert found[0].gamma > found[1].gamma > found[2].gamma


def test_either_adaptation_can_be_switched_off():
    kspace, _ = scan()
    without_fpc = reconstruct(kspace, fpc=False).adaptation
    assert {step.delta for step in without_fpc.course} == {without_fpc.delta} == {(1.0,) * 6}
    assert (without_fpc.delta_kept, without_fpc.fpc_stop) == (None, 0)
    without_rpa = reconstruct(kspace, rpa=False).adaptation
    assert {step.gamma for step in without_rpa.course} == {without_rpa.gamma}
    assert without_rpa.course[-1].delta != (1.0,) * 6
    assert (without_rpa.gamma_kept, without_rpa.rpa_stop) == (None, 0)


def test_a_harmful_fit_is_not_kept(monkeypatch):
    kspace, _ = scan((96, 64))
    plain = reconstruct(kspace, fpc=False, rpa=False).image
    monkeypatch.setattr(adaptation, "DELTA_RATE", 5.0)
    result = reconstruct(kspace, rpa=False)
    assert max(abs(gain - 1) for gain in result.adaptation.course[-1].delta) == 1
    assert result.adaptation.delta_kept is False
    np.testing.assert_array_equal(result.image, plain)


def test_fpc_repairs_a_miscalibrated_prior(monkeypatch):
    prior = load_model(PACKAGED / "sampler.safetensors", torch.device("cpu")).module
    forward = prior.network.forward

    def weak_skips(x, conditions, delta, *rest):
        return forward(x, conditions, 0.6 * (torch.ones(3, 2) if delta is None else delta), *rest)

    monkeypatch.setattr(prior.network, "forward", weak_skips)
    problem = prepare(batch_of(scan((128, 96), 8)[0]), torch.device("cpu"))
    adapted, plain = (
        adaptation.fit_adaptation(prior, [problem], 80, Options(fpc=on, rpa=False))
        for on in (True, False)
    )
    assert adapted.delta_kept
    assert adapted.held_out_error < 0.98 * plain.held_out_error


@pytest.mark.parametrize("acceleration", [1, 3])
def test_the_fit_never_sees_the_samples_that_judge_it(monkeypatch, acceleration):
    calls, errors = [], adaptation._Predictor.errors

    def record(self, given, held_out, *rest):
        calls.append((given, held_out[0]))
        return errors(self, given, held_out, *rest)

    monkeypatch.setattr(adaptation._Predictor, "errors", record)
    monkeypatch.setattr(adaptation, "SLICES_PER_UPDATE", 1)
    updates = reconstruct(scan(acceleration=acceleration)[0]).adaptation.fpc_stop
    trial = calls[-1][1]
    assert trial.any()
    assert not trial[:, 25:39].any()  # the calibration lines, which the maps have seen
    assert not any((given & held_out).any() for given, held_out in calls)
    assert not any(((given | held_out) & trial).any() for given, held_out in calls[:updates])


@pytest.mark.parametrize("probes", [1, 3])
def test_a_fit_that_has_not_moved_ties_with_the_trials_yardstick(monkeypatch, probes):
    prior = load_model(PACKAGED / "sampler.safetensors", torch.device("cpu")).module
    problems = [prepare(batch_of(scan(seed=n)[0]), torch.device("cpu")) for n in range(probes)]
    monkeypatch.setattr(adaptation, "DELTA_RATE", 0.0)
    monkeypatch.setattr(adaptation, "GAMMA_RATE", 0.0)
    errors = []
    for margin, is_kept in ((1e-3, False), (-1e-3, True)):
        monkeypatch.setattr(adaptation, "MARGIN", margin)
        found = adaptation.fit_adaptation(prior, problems, 40, Options())
        assert (found.delta_kept, found.gamma_kept) == (is_kept, is_kept)
        errors.append(found.held_out_error)
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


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
