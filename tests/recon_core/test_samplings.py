"""Trajectories and simultaneous slices, from samples to images."""

from functools import cache

import numpy as np
import pytest
import torch

from recon_core import InputError, Measurements, reconstruct
from recon_core.methods.biasrecon import adaptation
from recon_core.physics import nufft
from recon_core.physics.fourier import crop, to_image
from recon_core.physics.trajectories import TrajectoryEncoding
from recon_core.simulation import head_kspace
from recon_core.types import MAX_CHI_SQUARE, Cartesian, Extent, OutputGrid, Trajectory
from tests.adapters.mrd.phantoms import coil_kspace, picture
from tests.recon_core.scans import psnr, rss

SHAPE = (64, 56)
FULL = head_kspace(2, 8, SHAPE, 0.0)
TRUTH = rss(FULL)


def spokes(count, first=0):
    angles = (first + np.arange(count)) * np.pi * (5**0.5 - 1) / 2
    directions = np.stack([np.sin(angles), np.cos(angles)], -1) * SHAPE
    return np.float32(directions[:, None] * np.linspace(-0.5, 0.5, 128, endpoint=False)[:, None])


def spiral(arms):
    time = np.linspace(0, 1, 400)
    k = time / 2 * np.exp(2j * np.pi * (3 * time + np.arange(arms)[:, None] / arms))
    return np.float32(np.stack([k.imag, k.real], -1) * SHAPE)


def noise(shape):
    return 0.01 * np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]


def along(*frames):
    """Measurements of the first slice, with a trajectory for each frame."""
    points = np.array(frames)
    flat = np.nan_to_num(points).reshape(len(points), -1, 2)
    kspace = np.array([nufft.to_points(to_image(FULL[0]), each) for each in flat])
    kspace = np.complex64(kspace + noise(kspace.shape)).reshape(
        len(points), 1, 8, *points.shape[1:3]
    )
    return Measurements(kspace, sampling=Trajectory(points[:, None], SHAPE))


@cache
def quality(method, kind):
    series = along(spokes(24) if kind == "radial" else spiral(5))
    return psnr(reconstruct(series, method, fpc=False, rpa=False).image[0], TRUTH[:1])


def test_on_the_grid_the_transform_is_the_centred_fft_and_every_weight_is_one():
    kspace = crop(FULL[0], 9, 12)
    points = np.float32(np.indices((9, 12)).reshape(2, -1).T - (4, 6))
    found = nufft.to_points(to_image(kspace), points).reshape(kspace.shape)
    np.testing.assert_allclose(found, kspace, atol=1e-3 * np.abs(kspace).max())
    np.testing.assert_allclose(nufft.density_weights(points, (9, 12)), 1, atol=0.01)


@pytest.mark.parametrize("kind", ["radial", "spiral"])
def test_off_the_grid_the_prior_beats_sense_and_sense_beats_gridding(kind):
    assert quality("biasrecon", kind) > quality("sense", kind) + 2
    assert quality("sense", kind) > quality("zero-filled", kind) + 2


def test_compressed_sensing_converges_off_the_grid():
    assert quality("tv", "radial") > quality("zero-filled", "radial") + 3


def test_the_papers_split_is_refused_off_the_grid():
    with pytest.raises(InputError, match="needs Cartesian"):
        reconstruct(along(spokes(24)), "biasrecon-paper")


def test_frames_may_have_their_own_and_fewer_spokes(monkeypatch):
    monkeypatch.setattr(adaptation, "MIN_IMAGES_PER_TRIED", 1)  # so short a scan is not adapted
    frames = [spokes(20, 20 * n) for n in range(3)]
    frames[2][16:] = np.nan
    result = reconstruct(along(*frames))
    assert min(psnr(frame, TRUTH[:1]) for frame in result.image) > quality("sense", "radial")
    assert result.adaptation.held_out_error < 0.8 and (result.chi_square < 2).all()


@pytest.mark.parametrize("points", [spokes(48), spiral(12)], ids=["radial", "spiral"])
def test_off_the_grid_motion_fits_poorly_and_the_approach_to_a_steady_state_does_not(points):
    settling, moving = along(points), along(points)
    settling.kspace[:] *= 1 + 0.7 * np.exp(-np.linspace(0, 5, len(points)))[:, None]
    shifts = np.random.default_rng(0).normal(0, 3, (len(points), 1, 2))
    moving.kspace[:] *= np.exp(2j * np.pi * (points / SHAPE * shifts).sum(2))
    good, poor = (reconstruct(each, "sense").chi_square.item() for each in (settling, moving))
    assert good < MAX_CHI_SQUARE < poor


def test_a_dim_frame_fits_well_beside_faint_signal_that_the_maps_lack():
    ball = coil_kspace(picture(SHAPE), 8)
    kspace = np.stack([ball, ball / 8, ball / 4])[:, None] + 0.022 * np.roll(ball, 3, 0)
    kspace[2] *= np.exp(1j * np.random.default_rng(0).normal(0, 0.7, (64, 1)))
    kspace = np.complex64(kspace + 0.1 * noise(kspace.shape))
    covariance = 2e-6 * np.eye(8, dtype=np.complex64)
    series = Measurements(kspace, crop(ball[None], 24, 24), covariance, contrasts=3)
    bright, dim, moved = reconstruct(series, "sense").chi_square.ravel()
    assert max(bright, dim) < MAX_CHI_SQUARE < moved


def test_a_split_holds_out_the_outer_part_of_whole_spokes():
    whole = TrajectoryEncoding.of(torch.ones(1, 1, 1, *SHAPE[::-1]) + 0j, [spokes(20)])
    given, held_out = whole.split(np.random.default_rng(0), 0.25)
    assert torch.equal(given.gains + held_out.gains, whole.gains)
    assert held_out.gains[0, 0].any(0).sum() == 5 and not held_out.gains[0, 0, 50:78].any()


def simultaneous(shifts, frames=1):
    bands = np.stack([FULL[0], np.conj(FULL[1, :, ::-1, ::-1])[::-1]])
    bands[1] = np.roll(bands[1], (1, 1), (-2, -1))  # The second slice, with other coils.
    phases = np.exp(-2j * np.pi * np.outer(shifts, np.arange(64) - 32))[:, None, :, None]
    kspace = (bands * phases).sum(0) + noise((frames, 1, 8, *SHAPE))
    sampling = Cartesian(np.ones((1, 1, 64), bool), shifts=shifts)
    grid = OutputGrid(Extent(64, 64), Extent(56, 48))
    return Measurements(np.complex64(kspace), crop(bands, 24, 24), sampling=sampling, grid=grid)


@pytest.mark.parametrize(("shifts", "frames"), [((0, 0.5), 1), ((0, -1 / 3), 2)])
@pytest.mark.parametrize("method", ["biasrecon", "sense"])
def test_simultaneous_slices_are_parted(method, shifts, frames):
    result = reconstruct(simultaneous(shifts, frames), method)
    assert (result.image.shape, result.chi_square.shape) == ((frames, 2, 64, 48), (frames, 2))
    truth = crop(TRUTH, 64, 48)
    for image, own in zip(result.image[-1], truth, strict=True):
        assert psnr(image, own) > 30
    partner = np.roll(truth[1], round(64 * shifts[1]), 0)
    error = (np.abs(result.image[-1, 0]) - truth[0])[truth[0] > 0.1]
    assert abs(np.polyfit(partner[truth[0] > 0.1], error, 1)[0]) < 0.02


def test_collapsed_slices_are_never_given_as_one():
    with pytest.raises(InputError, match="coil maps"):
        reconstruct(simultaneous((0, 0.5)), "zero-filled")
