"""Frames help each other, and what one frame alone shows stays in that frame."""

import numpy as np
import pytest
import torch

from recon_core import reconstruct
from recon_core.physics.fourier import to_kspace
from recon_core.simulation import head_kspace
from recon_core.simulation.masks import uniform_lines
from tests.recon_core.scans import coil_images, psnr, rss

FRAMES, SIDE, SPOTTED = 6, 64, 3
SPOT = np.s_[22:25, 36:39]
LINES = np.stack([uniform_lines(SIDE, 4, 12, shift) for shift in range(FRAMES)])


def series(spot_gain):
    coils = np.repeat(coil_images(head_kspace(1, 6, (SIDE, SIDE), 0.0)), FRAMES, 0)
    coils[SPOTTED][:, *SPOT] *= spot_gain
    clean = to_kspace(torch.from_numpy(coils.astype(np.complex64))).numpy()
    noise = np.random.default_rng(0).normal(0, 0.01, (*clean.shape, 2)) @ [1, 1j]
    return (clean + noise) * LINES[:, None, :, None], rss(clean)


@pytest.fixture(scope="module")
def plain():
    kspace, truth = series(1)
    return kspace, truth, np.abs(reconstruct(kspace[:, None]).image[:, 0])


def test_frames_with_other_lines_beat_the_same_frames_alone(plain):
    kspace, truth, joined = plain
    assert psnr(joined, truth) > psnr(reconstruct(kspace).image, truth) + 2


def test_a_spot_in_one_frame_keeps_its_contrast_and_stays_there(plain):
    kspace, truth = series(1.6)
    change = np.abs(reconstruct(kspace[:, None]).image[:, 0]) - plain[2]
    shares = change[:, *SPOT].sum((1, 2)) / (truth - plain[1])[SPOTTED][SPOT].sum()
    assert shares[SPOTTED] > 0.65
    assert np.abs(np.delete(shares, SPOTTED)).max() < 0.15
