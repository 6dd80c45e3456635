import numpy as np
import pytest
import sigpy.mri
import torch

from recon_core import Measurements, reconstruct
from recon_core.physics.espirit import espirit
from recon_core.physics.fourier import crop
from recon_core.physics.noise import whitening
from recon_core.physics.preparation import noise_level, prepare
from recon_core.simulation import head_kspace
from recon_core.simulation.fields import complex_normal
from tests.recon_core.scans import batch_of, coil_images, psnr, rss, scan

CPU = torch.device("cpu")


@pytest.mark.parametrize("shape", [(64, 48), (95, 71)])
def test_espirit_agrees_with_sigpy(shape):
    kspace = head_kspace(1, 6, shape, 0.002)
    theirs = sigpy.mri.app.EspiritCalib(kspace[0], 24, 0.02, 5, crop=0, show_pbar=False).run()
    maps, eigenvalues = espirit(torch.from_numpy(crop(kspace, 24, 24)), shape, torch.zeros(1))
    inside = rss(kspace)[0] > 0.15
    agreement = np.abs((maps[0, 0].numpy().conj() * theirs).sum(0))[inside]
    assert np.percentile(agreement, 1) > 0.995
    assert eigenvalues[0, 0].numpy()[inside].min() > 0.95


def test_the_second_map_set_holds_what_wraps_around():
    kspace = np.ascontiguousarray(head_kspace(1, 8, (128, 64), 0.0)[:, :, ::2])
    images = torch.from_numpy(coil_images(kspace))
    maps, _ = espirit(torch.from_numpy(crop(kspace, 24, 24)), (64, 64), torch.zeros(1))
    energy = (maps.conj() * images[:, None]).sum(2).abs().square().sum((0, 2, 3))
    share = energy.cumsum(0) / images.abs().square().sum()
    assert share[0] < 0.98
    assert 0.997 < share[1] < 1.001


def test_whitening_keeps_the_mean_variance_and_drops_a_dead_channel():
    mixing = complex_normal(np.random.default_rng(0), 4, 4)
    mixing[3] = 0
    covariance = mixing @ mixing.mH
    matrix, sigma = whitening(covariance)
    expected = torch.diag(torch.tensor([1, 1, 1, 0j])) * covariance.trace() / 3
    torch.testing.assert_close(matrix @ covariance @ matrix.mH, expected, atol=1e-3, rtol=1e-3)
    assert 2 * sigma**2 == pytest.approx(covariance.trace().real / 3)


def test_a_noise_scan_silences_a_noisy_coil():
    kspace, _ = scan(noise=0.0)
    sigma = np.array([0.3, 0.01, 0.01, 0.01, 0.01, 0.01], np.float32)
    noise = complex_normal(np.random.default_rng(0), *kspace.shape).numpy() * (kspace != 0)
    covariance = np.diag(2 * sigma**2).astype(np.complex64)

    def noise_in_image(covariance):
        clean, noisy = (
            np.abs(reconstruct(Measurements(k, noise=covariance), "sense").image)
            for k in (kspace, kspace + sigma[:, None, None] * noise)
        )
        return np.linalg.norm(noisy - clean) / np.linalg.norm(clean)

    assert noise_in_image(covariance) < 0.5 * noise_in_image(None)


@pytest.mark.parametrize("acceleration", [1, 4])
def test_noise_and_scale_come_from_the_acquired_lines_alone(acceleration):
    batch = batch_of(scan((128, 128), 8, noise=0.03, acceleration=acceleration)[0])
    problem = prepare(batch, CPU)
    assert (problem.noise * problem.scale).item() == pytest.approx(0.03, rel=0.12)
    assert noise_level(batch, CPU) == pytest.approx(problem.noise.item(), rel=0.01)


def test_many_coils_are_compressed_without_loss():
    kspace, truth = scan((64, 48), coils=128, noise=0.001, acceleration=2)
    assert prepare(batch_of(kspace), CPU).data.shape[1] == 16
    assert psnr(reconstruct(kspace, "sense").image, truth) > 35
