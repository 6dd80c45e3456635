import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

from recon_core import InputError, Measurements, Options, adapt, reconstruct, solve
from recon_core.physics import preparation
from recon_core.physics.fourier import crop, to_kspace
from recon_core.simulation import head_kspace
from recon_core.simulation.masks import gaussian_points
from recon_core.types import MAX_CHI_SQUARE, Cartesian, Extent, OutputGrid
from tests.recon_core.scans import psnr, rss, scan

CORE_METHODS = ["biasrecon", "sense", "zero-filled"]


def test_the_prior_beats_sense_and_sense_beats_zero_filling():
    kspace, truth = scan((128, 96), coils=8, acceleration=4)
    ours, sense, zero_filled = (psnr(reconstruct(kspace, m).image, truth) for m in CORE_METHODS)
    assert ours > sense + 3
    assert sense > zero_filled + 2


@pytest.mark.parametrize("acceleration", [1, 2])
@pytest.mark.parametrize("noise", [0.0005, 0.002, 0.01, 0.05])
def test_light_acceleration_is_no_worse_than_sense(acceleration, noise):
    kspace, truth = scan((96, 80), 8, noise=noise, acceleration=acceleration, calibration=24)
    ours, sense = (psnr(reconstruct(kspace, m).image, truth) for m in ("biasrecon", "sense"))
    assert ours > sense - 0.1


@pytest.mark.parametrize("method", ["sense", "zero-filled"])
def test_full_sampling_gives_the_root_sum_of_squares(method):
    kspace, _ = scan((45, 38), acceleration=1)
    np.testing.assert_allclose(np.abs(reconstruct(kspace, method).image), rss(kspace), atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_any_size_and_number_of_coils(seed):
    rng = np.random.default_rng(seed)
    shape, coils = tuple(map(int, rng.integers(24, 90, 2))), int(rng.choice([1, 2, 3, 7, 20]))
    kspace, truth = scan(shape, coils, acceleration=2, seed=seed)
    image = reconstruct(kspace).image
    assert (image.shape, image.dtype) == (truth.shape, np.complex64)
    assert psnr(image, truth) > psnr(rss(kspace), truth) + (3 if coils > 1 else 0.3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 16), (16, 1), (2, 3), (5, 7)])
@pytest.mark.parametrize("method", CORE_METHODS)
def test_tiny_matrices(shape, method):
    kspace = crop(head_kspace(1, 3, (32, 32), 0.0), *shape)
    image = np.abs(reconstruct(kspace, method).image)
    assert np.linalg.norm(image - rss(kspace)) < 1e-4 * np.linalg.norm(image)


@pytest.mark.parametrize("unit", [2.0**-80, 2.0**80])
@pytest.mark.parametrize("method", CORE_METHODS)
def test_any_units(unit, method):
    kspace, _ = scan()
    scaled = reconstruct(kspace * np.float32(unit), method).image
    np.testing.assert_allclose(scaled / unit, reconstruct(kspace, method).image, atol=1e-5)


@pytest.mark.parametrize(("size", "calibration"), [(63, 23), (63, 24), (64, 23), (64, 24)])
@pytest.mark.parametrize("method", CORE_METHODS)
def test_a_point_source_does_not_move(size, calibration, method):
    sampled = scan((size, size), 1, acceleration=2, calibration=calibration)[0] != 0
    k = np.arange(size) - size // 2
    point = np.exp(-2j * np.pi * (5 * k[:, None] - 9 * k) / size)
    coils = np.array([1, 0.5j, -0.3])[:, None, None]
    image = np.abs(reconstruct(sampled * coils * point, method).image[0])
    assert np.unravel_index(image.argmax(), image.shape) == (size // 2 + 5, size // 2 - 9)


def test_the_same_input_gives_the_same_pixels_in_any_form():
    kspace, _ = scan(slices=2)
    untouched, first = kspace.copy(), reconstruct(kspace)
    frozen = kspace.copy()
    frozen.flags.writeable = False
    forms = (frozen, torch.tensor(kspace), kspace.astype(complex), np.asfortranarray(kspace))
    for form in forms:
        again = reconstruct(form)
        np.testing.assert_array_equal(again.image, first.image)
        assert again.adaptation == first.adaptation
    np.testing.assert_array_equal(kspace, untouched)


def test_reconstruct_is_adapt_then_solve():
    series, options = Measurements(scan(slices=3)[0]), Options()
    adaptation = adapt(series, options)
    parts = [solve(series[i : i + 1], adaptation, options, first=i) for i in range(3)]
    assert psnr(np.concatenate(parts), np.abs(reconstruct(series).image)) > 50


@pytest.mark.parametrize("method", CORE_METHODS)
def test_an_empty_slice_stays_empty(method):
    kspace, _ = scan(slices=3)
    kspace[1] = 0
    done = []
    image = reconstruct(kspace, method, progress=done.append).image
    assert [bool(pixels.any()) for pixels in image] == [True, False, True]
    assert sum(done) == 3
    assert not reconstruct(0 * kspace, method).image.any()


def test_a_slice_of_noise_gains_no_structure():
    noisy, clean = scan(noise=0.02)[0], scan(noise=0.0)[0]
    ours, plain = (
        uniform_filter(image[0], 5, mode="wrap")
        for image in (np.abs(reconstruct(noisy - clean).image), rss(noisy - clean))
    )
    # Averaging evens out noise, and leaves any spot or edge that the prior has drawn.
    assert ours.std() < plain.std()
    assert np.abs(ours - ours.mean()).max() < np.abs(plain - plain.mean()).max()


def test_slices_may_be_sampled_differently():
    full, truth = scan(slices=2, acceleration=1)
    full[0] = scan(slices=2)[0][0]
    full[1] *= gaussian_points(np.random.default_rng(0), full.shape[2:], 3, 12)
    image = reconstruct(full).image
    for index in (0, 1):
        assert psnr(image[index], truth[index]) > psnr(rss(full)[index], truth[index]) + 4


def test_a_separate_reference_scan_gives_the_maps():
    kspace, truth = scan((96, 64), coils=8, acceleration=2, calibration=0)
    reference = 40 * crop(head_kspace(1, 8, (96, 64), 0.01), 24, 32)
    with pytest.raises(InputError, match="calibration lines"):
        reconstruct(kspace)
    for method in ("biasrecon", "sense"):
        assert psnr(reconstruct(Measurements(kspace, reference), method).image, truth) > 28


@pytest.mark.parametrize("value", [np.nan, np.inf, complex(0, -np.inf)])
def test_values_that_are_not_finite_are_refused(value):
    kspace, _ = scan(slices=2)
    kspace[1, 2, 32, 5] = value
    with pytest.raises(InputError, match="slice 1 holds NaN or infinity"):
        reconstruct(kspace)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda k: reconstruct(k[0]), "slices, coils"),
        (lambda k: reconstruct(k[:0]), "slices, coils"),
        (lambda k: reconstruct(k.real), "must be complex"),
        (lambda k: reconstruct(k, "grappa"), "no method 'grappa'"),
        (lambda k: reconstruct(k, denoising="strong"), "low, medium, high"),
        (lambda k: reconstruct(k, device="cuda:99"), "no device 'cuda:99'"),
        (lambda k: reconstruct(Measurements(k, k[:, :2])), "calibration data must be"),
        (lambda k: reconstruct(Measurements(k, noise=np.eye(2))), "covariance must be"),
        (lambda k: reconstruct(Measurements(k, noise=np.zeros((6, 6)))), "covariance is zero"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call(scan()[0])


@pytest.mark.parametrize("method", CORE_METHODS)
def test_packed_lines_give_the_pixels_of_k_space_with_its_zeros(method):
    kspace, _ = scan(slices=2)
    kspace[..., :9] = 0
    lines = kspace[0].any((0, 2))
    sampling = Cartesian(lines[None, None], (np.arange(56) >= 9)[None, None, None])
    packed = Measurements(kspace[None][..., lines, :], sampling=sampling)
    np.testing.assert_array_equal(
        reconstruct(packed, method).image[0], reconstruct(kspace, method).image
    )


@pytest.mark.parametrize("method", CORE_METHODS)
def test_interpolation_draws_no_dark_line_where_one_coils_phase_jumps(method):
    """Each coil changes its sign in a uniform disc, where the other is at its strongest."""
    y, x = np.mgrid[-16:16, -16:16]
    angle = 2 * np.pi * (y + 0.5) / 32
    coils = np.array([np.sin(angle), np.cos(angle)]) * np.exp(-((np.hypot(x, y) / 14) ** 8))
    grid = OutputGrid(Extent(64, 64), Extent(64, 60))
    kspace = to_kspace(coils[None].astype(np.complex64))
    image = np.abs(reconstruct(Measurements(kspace, grid=grid), method).image[0])
    assert image.shape == (64, 60)
    np.testing.assert_allclose(image[12:53, 30], 1, atol=0.1)


@pytest.mark.parametrize("noise", [0.01, 0.04])
def test_denoising_keeps_less_and_less_of_the_scans_own_noise(noise):
    kspace, truth = scan(coils=8, noise=noise)
    levels = [reconstruct(kspace, denoising=level).image for level in ("low", "medium", "high")]
    low, medium, high = (np.abs(image)[truth < 0.02].mean() for image in levels)
    assert low > 1.1 * medium > 1.2 * high
    np.testing.assert_array_equal(levels[1], reconstruct(kspace).image)
    conventional = (reconstruct(kspace, "sense", denoising=d).image for d in ("low", "high"))
    np.testing.assert_array_equal(*conventional)


@pytest.mark.parametrize("method", ["biasrecon", "sense"])
def test_chi_square_is_about_one_unless_the_slice_moved(method):
    kspace, _ = scan((96, 80), coils=8, slices=3, acceleration=2, calibration=24)
    shifts = np.random.default_rng(0).normal(0, 3, 96)
    kspace[1] *= np.exp(2j * np.pi * np.outer(shifts, np.arange(-40, 40) / 80))
    kspace[2] -= scan((96, 80), 8, 3, noise=0.0, acceleration=2, calibration=24)[0][2]
    still, moved, empty = reconstruct(kspace, method).chi_square
    assert 0.3 < still < 1.5 and 0.3 < empty < 1.5
    assert moved > MAX_CHI_SQUARE


@pytest.mark.filterwarnings("error")
def test_only_a_prior_on_a_noisy_accelerated_scan_is_in_doubt():
    noisy = scan(coils=8, noise=0.15, acceleration=4, calibration=8)[0]
    with pytest.warns(UserWarning, match="too much for the prior"):
        result = reconstruct(noisy)
    assert result.doubt and result.image.any()
    assert not reconstruct(noisy, "sense").doubt
    with pytest.warns(UserWarning, match="too much for the prior"):
        reconstruct(scan((128, 96), 8, noise=1 / 6, acceleration=3, calibration=24)[0])
    assert not reconstruct(scan(coils=1, noise=0.15, acceleration=1)[0]).doubt
    assert not reconstruct(scan(coils=8, noise=0.02, acceleration=4, calibration=8)[0]).doubt


def test_the_adaptation_is_plain_json():
    record = json.loads(json.dumps(asdict(reconstruct(scan()[0]).adaptation), allow_nan=False))
    assert 0 < len(record["delta"]) < 100
    assert len(record["course"]) == record["fpc_stop"] + record["rpa_stop"] > 0


def test_importing_the_core_does_not_load_torch():
    check = "import sys, recon_core; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_sense_leaves_no_fold_over_in_a_noisy_twofold_scan(monkeypatch):
    """SENSE is linear, so the noise-free data with a loud noise scan shows its bias alone."""
    monkeypatch.setattr(preparation, "MAX_NOISE_EXCESS", np.inf)
    kspace, truth = scan((96, 80), coils=4, noise=0.0, acceleration=2, calibration=24)
    loud = np.eye(4, dtype=np.complex64) * 2 * 0.04**2
    assert psnr(reconstruct(Measurements(kspace, noise=loud), "sense").image, truth) > 34
