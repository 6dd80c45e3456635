from dataclasses import replace

import numpy as np
import pytest
import torch

from recon_core import Measurements, Options, adapt, reconstruct, solve
from recon_core.methods import convdecoder, sparsity
from recon_core.methods.dds import STEPS, DdimState
from recon_core.methods.paper import ParameterAdaptation, PriorCalibration, split
from recon_core.physics.preparation import prepare
from recon_core.prior.catalog import PACKAGED
from recon_core.prior.files import load_model
from tests.recon_core.scans import batch_of
from tests.research import accelerated, head_case, relative_error

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def tiny_convdecoder(monkeypatch):
    for name, value in {"LAYERS": 4, "WIDTH": 24, "STEPS": 300}.items():
        monkeypatch.setattr(convdecoder, name, value)


@pytest.fixture(scope="module")
def scan():
    return accelerated("uniform3", shape=(49, 37))


@pytest.fixture(scope="module")
def paper(scan):
    return reconstruct(scan[0], "biasrecon-paper")


def problem_of(kspace):
    return prepare(batch_of(kspace), CPU).cropped()


def zero_filled_error(kspace, truth):
    return relative_error(reconstruct(kspace, "zero-filled").image[0], truth)


@pytest.mark.parametrize("method", ["tv", "l1-wavelet", "modl", "dds", "convdecoder"])
@pytest.mark.parametrize("mask", ["uniform2", "2d-gaussian3"])
def test_a_baseline_removes_aliasing_in_the_datas_own_units(method, mask):
    kspace, truth = accelerated(mask, shape=(49, 41))
    image = reconstruct(kspace * 1e-9, method).image[0] * 1e9
    assert relative_error(image, truth) < 0.8 * zero_filled_error(kspace, truth)


@pytest.mark.parametrize("method", ["tv", "l1-wavelet", "modl", "dds"])
def test_a_baseline_returns_a_fully_sampled_single_coil_scan(method):
    case = head_case((72, 64), coils=1)
    assert relative_error(reconstruct(case.kspace[None], method).image[0], case.truth) < 0.05


@pytest.mark.parametrize("method", ["l1-wavelet", "dds", "convdecoder"])
def test_random_numbers_follow_the_seed_and_the_slices_place(method, monkeypatch):
    monkeypatch.setattr(convdecoder, "STEPS", 5)
    kspace = accelerated(shape=(32, 24))[0]
    both = reconstruct(np.concatenate([kspace, kspace]), method)
    second = solve(Measurements(kspace), both.adaptation, Options(method), first=1)[0]
    assert np.linalg.norm(second - both.image[1]) < 0.2 * np.linalg.norm(second - both.image[0])


def test_the_tv_step_agrees_with_scikit_image():
    restoration = pytest.importorskip("skimage.restoration")
    rng = np.random.default_rng(0)
    image = np.pad(rng.random((8, 8)), 6)  # The margin hides how each treats the border.
    prox = sparsity.TotalVariation(Options("tv"))._prox(image.shape, 0.05, rng)
    for _ in range(300):
        ours = prox(1.0, image.astype(np.complex64))
    # Its differences look forward and sigpy's backward.
    theirs = restoration.denoise_tv_chambolle(np.flip(image), 0.05, 1e-12, 2000)
    assert np.abs(ours - np.flip(theirs)).max() < 2e-3


def test_the_trajectory_keeps_the_noise_level_that_it_tells_the_prior(scan):
    problem = problem_of(scan[0])
    clean, seen = problem.zero_filled, []
    trajectory = DdimState(None, problem, 0)
    for _ in range(STEPS - 1):
        seen.append(torch.view_as_real(trajectory.x - clean).std() / trajectory.sigma)
        trajectory.advance(clean, clean)
    assert np.allclose(seen, 1, atol=0.05)
    assert trajectory.sigma == pytest.approx(0.01, abs=1e-5)
    assert torch.equal(trajectory.x, clean)


def test_the_paper_without_its_adaptations_is_dds(scan):
    plain = reconstruct(scan[0], "biasrecon-paper", fpc=False, rpa=False)
    assert np.array_equal(plain.image, reconstruct(scan[0], "dds").image)
    assert (plain.adaptation.fpc_stop, plain.adaptation.rpa_stop) == (0, 0)


def test_the_paper_adapts_in_every_step(scan, paper):
    course, stop = paper.adaptation.course, paper.adaptation.rpa_stop
    deltas = np.array([step.delta for step in course])
    assert deltas.shape == (100, 6) and np.diff(deltas, axis=0).any(1).all()
    assert deltas.min() >= 0 and deltas.max() <= 2
    assert [step.rpa_loss is not None for step in course] == [n < stop for n in range(100)]
    assert {step.gamma for step in course[stop - 1 :]} == {paper.adaptation.gamma} != {1}
    assert relative_error(paper.image[0], scan[1]) < 0.8 * zero_filled_error(*scan)


def test_solve_follows_the_recorded_course(scan, paper):
    course = [replace(step, gamma=1e-3) for step in paper.adaptation.course]
    blind = solve(
        Measurements(scan[0]), replace(paper.adaptation, course=course), Options("biasrecon-paper")
    )
    assert relative_error(blind[0], scan[1]) > 1.5 * relative_error(paper.image[0], scan[1])


def test_rpa_alone_leaves_delta_at_one(scan):
    adaptation = adapt(Measurements(scan[0]), Options("biasrecon-paper", fpc=False))
    assert set(adaptation.delta) == {1} and adaptation.gamma != 1


@pytest.mark.parametrize(
    ("losses", "stops"),
    [([1] * 9, False), ([1] * 5 + [0.998] * 5, False), ([9] + [1] * 5 + [0.9995] * 5, True)],
)
def test_rpas_early_stop(scan, losses, stops):
    rpa = ParameterAdaptation(DdimState(None, problem_of(scan[0]), 0), None)
    rpa.losses = losses
    assert rpa.has_converged == stops


@pytest.mark.parametrize("mask", ["gaussian3", "2d-gaussian3"])
def test_the_split_is_complementary_and_keeps_the_centre(mask):
    problem = problem_of(accelerated(mask)[0])
    given, held_out = split(problem, np.random.default_rng(0))
    sampled = problem.encoding.mask.expand_as(given.encoding.mask)
    assert torch.equal(given.encoding.mask ^ held_out.encoding.mask, sampled)
    assert held_out.encoding.mask.sum() / sampled.sum() == pytest.approx(0.4, abs=0.01)
    assert given.encoding.mask[0, 0].roll((2, 2), (0, 1))[:4, :4].all()
    torch.testing.assert_close(given.zero_filled + held_out.zero_filled, problem.zero_filled)


@torch.no_grad()
def test_fpc_lowers_the_held_out_error_of_a_spoilt_prior(scan):
    score = load_model(PACKAGED / "score.safetensors", CPU).module

    def spoilt(x, sigma, delta):
        return score(x, sigma, delta * 0.6)

    spoilt.skips = score.skips
    given, held_out = split(problem_of(scan[0]), np.random.default_rng(0))
    errors = []
    for rate in (0, 0.01):
        fpc = PriorCalibration(DdimState(spoilt, given, 0), held_out)
        fpc._optimiser.rate = rate
        for _ in range(STEPS):
            fpc.update(torch.tensor(1.0))
        errors.append(fpc.held_out_error)
    assert errors[1] < 0.95 * errors[0]
