import numpy as np
import pytest
import torch

from recon_core.physics.encodings import Sense
from recon_core.physics.fourier import to_image, to_kspace
from recon_core.physics.problem import Problem
from recon_core.physics.solvers import conjugate_gradient
from recon_core.simulation.fields import complex_normal

IMAGE, COILS = (2, 2, 5, 7), (2, 3, 5, 7)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[1, 5], ids=["lines", "points"])
def sense(request, rng):
    mask = torch.from_numpy(rng.random((request.param, 7)) < 0.6)
    return Sense(complex_normal(rng, 2, 2, 3, 5, 7) / 2, mask)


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
        ("sample", "zero_fill", COILS, COILS),
        ("forward", "adjoint", IMAGE, COILS),
        ("normal", "normal", IMAGE, IMAGE),
    ],
)
def test_sense_adjoints(sense, forward, adjoint, domain, codomain, rng):
    assert_adjoint(getattr(sense, forward), getattr(sense, adjoint), domain, codomain, rng)


def test_fourier_adjoint(rng):
    assert_adjoint(to_kspace, to_image, COILS, COILS, rng)


@pytest.mark.parametrize("shape", [(63, 64), (64, 63)])
def test_the_centre_is_half_the_size_rounded_down(shape):
    image = to_image(torch.ones(shape, dtype=torch.complex64)).abs().numpy()
    assert np.unravel_index(image.argmax(), shape) == (shape[0] // 2, shape[1] // 2)


def test_normal_is_adjoint_after_forward_and_has_its_gradient(sense, rng):
    x, weight = complex_normal(rng, *IMAGE).requires_grad_(), complex_normal(rng, *IMAGE)
    fast, plain = sense.normal(x), sense.adjoint(sense.forward(x))
    torch.testing.assert_close(fast, plain)
    gradients = [torch.autograd.grad((y * weight).real.sum(), x)[0] for y in (fast, plain)]
    torch.testing.assert_close(*gradients)


def test_conjugate_gradient_matches_a_dense_solve(rng):
    factor = complex_normal(rng, 3, 12, 12).to(torch.complex128)
    matrix, rhs = factor @ factor.mH + torch.eye(12), complex_normal(rng, 3, 12).to(factor.dtype)
    found = conjugate_gradient(lambda x: (matrix @ x[..., None])[..., 0], rhs, 20, axes=(-1,))
    torch.testing.assert_close(found, torch.linalg.solve(matrix, rhs))


def test_conjugate_gradient_leaves_zero_at_zero():
    zero = torch.zeros(2, 4, dtype=torch.complex64)
    assert not conjugate_gradient(lambda x: 2 * x, zero, 3, axes=(-1,)).any()


def test_the_data_step_minimises_its_objective(sense, rng):
    data, prior = sense.sample(complex_normal(rng, *COILS)), complex_normal(rng, *IMAGE)
    spread = torch.from_numpy(rng.uniform(0.3, 1.5, IMAGE)).float()
    problem = Problem(sense, data, spread, torch.ones(2), torch.ones(2))
    x = problem.fit_data(prior, torch.tensor(3.0), 60, spread)
    gradient = 3 * sense.adjoint(sense.forward(x) - data) + (x - prior) / spread**2
    assert gradient.abs().max() < 1e-3
