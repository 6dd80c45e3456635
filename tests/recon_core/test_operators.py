import numpy as np
import pytest
import torch

from recon_core.physics.covariance import PriorCovariance
from recon_core.physics.encodings import CartesianEncoding
from recon_core.physics.fourier import resampled, to_image, to_kspace
from recon_core.physics.multiband import MultibandEncoding
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import fit_data
from recon_core.physics.trajectories import TrajectoryEncoding
from recon_core.simulation.fields import complex_normal
from recon_core.types import Extent

IMAGE, COILS = (2, 2, 5, 14), (2, 3, 5, 14)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def cartesian(rng, map_entries, mask_shape):
    mask = torch.from_numpy(rng.random(mask_shape) < 0.6)
    return CartesianEncoding(complex_normal(rng, map_entries, 2, 3, 5, 14) / 2, mask)


def multiband(rng, mask_shape):
    return MultibandEncoding.with_shifts(cartesian(rng, 1, mask_shape), (0, 1 / 3))


def trajectory(rng, entries):
    points = rng.uniform(-0.55, 0.55, (entries, 4, 9, 2)) * (14, 5)
    points[0, -1] = np.nan
    return TrajectoryEncoding.of(complex_normal(rng, 1, 2, 3, 5, 14) / 2, points.astype("f"))


def assert_close(encoding, found, expected):
    """The non-uniform transform is an approximation."""
    is_exact = isinstance(encoding, CartesianEncoding)
    torch.testing.assert_close(found, expected, **({} if is_exact else {"atol": 2e-3, "rtol": 0}))


# A new kind of encoding adds its line here.
ENCODINGS = {
    "lines": lambda rng: cartesian(rng, 2, (1, 1, 1, 14)),
    "points": lambda rng: cartesian(rng, 2, (1, 1, 5, 14)),
    "frames with their own lines": lambda rng: cartesian(rng, 1, (2, 1, 1, 14)),
    "frames with their own points": lambda rng: cartesian(rng, 1, (2, 1, 5, 14)),
    "multiband lines": lambda rng: multiband(rng, (2, 1, 1, 7)),
    "multiband points": lambda rng: multiband(rng, (1, 1, 5, 7)),
    "one trajectory": lambda rng: trajectory(rng, 1),
    "frames with their own trajectories": lambda rng: trajectory(rng, 2),
}


@pytest.fixture(params=ENCODINGS)
def encoding(request, rng):
    return ENCODINGS[request.param](rng)


def assert_adjoint(forward, adjoint, domain, codomain, rng):
    u, v = complex_normal(rng, *domain), complex_normal(rng, *codomain)
    assert forward(u).shape == codomain
    assert adjoint(v).shape == domain
    left, right = (forward(u).conj() * v).sum(), (u.conj() * adjoint(v)).sum()
    torch.testing.assert_close(left, right, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("forward", "adjoint", "domain", "codomain"),
    [
        ("expand", "combine", IMAGE, COILS),
        ("sample", "zero_fill", COILS, None),
        ("forward", "adjoint", IMAGE, None),
        ("normal", "normal", IMAGE, IMAGE),
    ],
)
def test_every_encoding_has_its_adjoints(encoding, forward, adjoint, domain, codomain, rng):
    codomain = codomain or encoding.sample(complex_normal(rng, *COILS)).shape
    assert_adjoint(getattr(encoding, forward), getattr(encoding, adjoint), domain, codomain, rng)


def test_an_entry_of_a_batch_is_encoded_as_it_is_alone(encoding, rng):
    x = complex_normal(rng, *IMAGE)
    torch.testing.assert_close(encoding[1:].normal(x[1:]), encoding.normal(x)[1:])


def test_a_split_holds_out_whole_outer_lines_of_each_frame(rng):
    lines = rng.random((3, 64, 1)) < 0.5
    lines[:, 24:40] = True
    whole = CartesianEncoding.of(complex_normal(rng, 1, 2, 3, 5, 64), lines)
    given, held_out = whole.split(rng, 0.25)
    assert held_out.has_lines and torch.equal(given.mask ^ held_out.mask, whole.mask)
    hidden = np.fft.fftshift(held_out.mask[:, 0, 0], -1)
    assert not hidden[:, 24:40].any()
    np.testing.assert_allclose(hidden.sum(1), (lines.sum((1, 2)) - 16) / 4, atol=1.5)


@pytest.mark.parametrize("size", [15, 16])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_interpolation_keeps_a_waves_place_and_height(size, library):
    def wave(count, step):
        return np.exp(2j * np.pi * 3 * (np.arange(count) - count // 2) * step)

    found = resampled(library(wave(size, 1 / size)), Extent(37, 30), 0)
    np.testing.assert_allclose(found, wave(30, 1 / 37), atol=1e-9)


def test_fourier_adjoint(rng):
    assert_adjoint(to_kspace, to_image, COILS, COILS, rng)


@pytest.mark.parametrize("shape", [(63, 64), (64, 63)])
def test_the_centre_is_half_the_size_rounded_down(shape):
    image = to_image(torch.ones(shape, dtype=torch.complex64)).abs().numpy()
    assert np.unravel_index(image.argmax(), shape) == (shape[0] // 2, shape[1] // 2)


def test_normal_is_adjoint_after_forward_and_has_its_gradient(encoding, rng):
    x, weight = complex_normal(rng, *IMAGE).requires_grad_(), complex_normal(rng, *IMAGE)
    fast, plain = encoding.normal(x), encoding.adjoint(encoding.forward(x))
    assert_close(encoding, fast, plain)
    gradients = [torch.autograd.grad((y * weight).real.sum(), x)[0] for y in (fast, plain)]
    assert_close(encoding, *gradients)


@pytest.mark.parametrize("frames", [1, 3])
def test_the_data_step_matches_a_dense_solve(rng, frames):
    shape = (3, 2, 2, 6)
    mask = torch.from_numpy(rng.random((3, 1, 1, 6)) < 0.6)
    encoding = CartesianEncoding(complex_normal(rng, 1, 2, 2, 2, 6) / 2, mask)
    prior, data = complex_normal(rng, *shape), encoding.sample(complex_normal(rng, *shape))
    own, shared = complex_normal(rng, *shape).abs() + 0.2, complex_normal(rng, 2, *shape)
    covariance = PriorCovariance(own, list(shared) if frames > 1 else [], frames)
    problem = Problem(encoding, data, own, torch.ones(3), torch.ones(3))

    units = torch.eye(prior.numel(), dtype=prior.dtype).view(-1, *shape)
    normal, k = (
        torch.stack([f(u).flatten() for u in units], 1) for f in (encoding.normal, covariance)
    )
    misfit = (problem.zero_filled - encoding.normal(prior)).flatten()
    expected = prior + torch.linalg.solve(normal + k.inverse() / 3, misfit).view(shape)
    found = fit_data(problem, prior, torch.tensor(3.0), 80, covariance)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_the_data_step_leaves_zero_at_zero(encoding):
    data = encoding.sample(torch.zeros(COILS, dtype=torch.complex64))
    problem = Problem(encoding, data, torch.ones(IMAGE), torch.ones(2), torch.ones(2))
    assert not fit_data(problem, None, torch.tensor(3.0), 3).any()


def test_the_data_step_minimises_its_objective(encoding, rng):
    data, prior = encoding.sample(complex_normal(rng, *COILS)), complex_normal(rng, *IMAGE)
    spread = torch.from_numpy(rng.uniform(0.3, 1.5, IMAGE)).float()
    problem = Problem(encoding, data, spread, torch.ones(2), torch.ones(2))
    x = fit_data(problem, prior, torch.tensor(3.0), 60, PriorCovariance(spread))
    gradient = 3 * encoding.adjoint(encoding.forward(x) - data) + (x - prior) / spread**2
    assert gradient.abs().max() < (1e-3 if isinstance(encoding, CartesianEncoding) else 1e-2)
