"""Echoes and times of one slice."""

import tracemalloc

import numpy as np
import pytest

from recon_core import Measurements, reconstruct
from recon_core.methods.linear import RegularisedSense
from recon_core.physics.fourier import to_kspace
from recon_core.runtime import execution
from recon_core.simulation import head_kspace
from recon_core.types import Cartesian
from tests.recon_core.scans import coil_images, psnr, rss, scan


@pytest.mark.parametrize("method", ["biasrecon", "sense", "zero-filled"])
def test_echoes_that_differ_in_contrast_alone_have_one_phase(method):
    coils = coil_images(head_kspace(1, 8, (64, 56), 0.0))
    decay = np.linspace(0.1, 1, 56, dtype=np.float32)
    echoes = to_kspace(np.stack([coils, coils * decay, coils * decay[::-1]]))
    first, *later = reconstruct(echoes, method).image[:, 0]
    tissue = np.abs(first) > 0.2 * np.abs(first).max()
    for echo, gain in zip(later, (decay, decay[::-1]), strict=True):
        assert np.percentile(np.abs(np.angle(echo * first.conj(), deg=True)[tissue]), 95) < 1
        assert psnr(echo, np.abs(first) * gain) > 38


@pytest.mark.parametrize("method", ["biasrecon", "sense"])
def test_frames_need_no_calibration_lines_if_their_mean_has_them(method):
    full, truth = scan(coils=8, slices=2, acceleration=1)
    lines = (np.arange(64) - np.arange(4)[:, None]) % 2 == 0
    result = reconstruct(full * lines[:, None, None, :, None], method)
    assert result.image.shape == (4, 2, 64, 56)
    assert min(psnr(frame, truth) for frame in result.image) > 30


def test_echoes_of_opposite_phase_do_not_cancel_their_calibration():
    kspace, truth = scan(coils=8, acceleration=2)
    for echo in reconstruct(np.stack([kspace, -kspace]), "sense").image:
        assert psnr(echo, truth) > 30


@pytest.mark.parametrize(("contrasts", "times"), [(1, 30), (2, 17), (5, 1)])
def test_a_method_gets_each_frame_with_its_neighbours(monkeypatch, contrasts, times):
    monkeypatch.setattr(execution, "CPU_BATCH_PIXELS", 1)
    monkeypatch.setattr(RegularisedSense, "neighbours", 2)
    solve, length = RegularisedSense.solve, times if times > 1 else contrasts

    def blank_without_neighbours(self, problem, adaptation):
        assert problem.is_sequence and len(problem.encoding.maps) == 1 and len(problem) <= 16
        assert len({index // length for index in problem.indices}) == 1
        images = solve(self, problem, adaptation)
        for coils, index in zip(images.coils, problem.indices, strict=True):
            near = {n for n in range(index - 2, index + 3) if n // length == index // length}
            coils *= near <= set(problem.indices)
        return images

    monkeypatch.setattr(RegularisedSense, "solve", blank_without_neighbours)
    gains = np.linspace(1, 2, contrasts * times, dtype=np.float32).reshape(-1, 1, 1, 1, 1)
    kspace = gains * head_kspace(2, 2, (16, 16), 0.0)
    image = reconstruct(Measurements(kspace, contrasts=contrasts), "sense").image
    for frame, found in zip(kspace, image, strict=True):
        np.testing.assert_allclose(np.abs(found), rss(frame), atol=1e-4)


def test_an_empty_frame_stays_empty():
    kspace = np.repeat(scan()[0][None], 3, 0)
    kspace[1], done = 0, []
    image = reconstruct(kspace, "sense", progress=done.append).image
    assert [bool(frame.any()) for frame in image] == [True, False, True]
    assert sum(done) == 3


def test_only_the_images_grow_with_the_number_of_frames():
    one, sampling = head_kspace(1, 16, (32, 32), 0.01), Cartesian(np.ones((1, 1, 32), bool))

    def peak(frames):
        series = Measurements(np.broadcast_to(one, (frames, *one.shape)), sampling=sampling)
        tracemalloc.start()
        reconstruct(series, "zero-filled")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "CPU_BATCH_PIXELS", 1)
        assert peak(400) - peak(100) < 300 * one.nbytes / 8
