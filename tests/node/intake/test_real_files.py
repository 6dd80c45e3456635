"""The real raw files, through `recon` and through the listener."""

import h5py
import numpy as np
import pydicom
import pytest
from scipy import ndimage

from adapters.scan import RefusedError
from node.pipeline import open_scan, reconstruct_scan
from recon_core.finishing.orientation import turned
from recon_core.types import Options, Turn
from tests.node.commands import biasrecon
from tests.node.intake.ports import ended, listening
from tests.peers import dciodvfy_errors

SHAPES = {
    "siemens_epi_2ch": (1, 80, 80),
    "siemens_epi_labelled_cartesian_2ch": (1, 80, 80),
    "jemris_simulated_spiral_1ch": (1, 220, 220),
    "siemens_gre_2ch": (1, 160, 160),
    "siemens_gre_2ch_2rep": (2, 128, 128),
    "siemens_gre_partial_echo_1ch": (1, 512, 512),
    "siemens_ssfp_grappa2_12ch": (1, 64, 128),
    "pulseq_gre_sagittal_4ch": (1, 256, 256),
    "pulseq_gre_reverse_flag_1ch": (1, 256, 256),
    "pulseq_gre_brain_16ch": (1, 128, 128),
    "pulseq_se_32ch": (1, 64, 64),
    "osi2_tse_3d_1ch": (10, 100, 100),
    "sirf_simulated_grappa2_4ch": (1, 256, 256),
}
CAUSES = {
    "siemens_spectroscopy_34ch": "spectroscopy",
    "pulseq_gre_3echo_1ch": "counters contradict",
    "pulseq_radial_labelled_cartesian_4ch": "radial",
    "pulseq_tse_2ch": "counters contradict",
}


def streamed(path, spool):
    with listening(spool) as listener:
        assert biasrecon("send", path, "--port", listener.port)[0] == 0
    return ended(spool)[0].raw


def magnitudes(path):
    """As the scanner lays them out."""
    (done,) = reconstruct_scan(open_scan(path), Options("sense"))
    hung = zip(done.images.magnitudes, done.images.facts.frames, strict=True)
    return np.array([turned(image, frame.geometry, Turn())[0] for image, frame in hung])


@pytest.mark.parametrize("name", SHAPES)
def test_images(data_dir, spool, tmp_path, name):
    path = data_dir / "mrd" / f"{name}.h5"
    status, out, _ = biasrecon("recon", path, "-o", tmp_path / "out", "--method", "sense")
    files = sorted(tmp_path.glob("out/*/*.dcm"))
    pixels = np.stack([pydicom.dcmread(file).pixel_array for file in files])
    assert (status, pixels.shape) == (0, SHAPES[name])
    scan = open_scan(path)
    assert ("orientation is unverified" in out) == bool(
        scan.scanner.vendor and scan.has_orientation
    )
    assert not dciodvfy_errors(files[0])
    (done,) = reconstruct_scan(open_scan(streamed(path, spool)), Options("sense"))
    other = done.images.magnitudes
    np.testing.assert_allclose(other / other.max(), pixels / pixels.max(), atol=1e-4)


@pytest.mark.parametrize("name", CAUSES)
def test_refusals(data_dir, spool, tmp_path, name):
    path = data_dir / "mrd" / f"{name}.h5"
    status, _, err = biasrecon("recon", path, "-o", tmp_path / "out")
    assert (status, err.count("\n"), CAUSES[name] in err) == (1, 1, True)
    assert not list(tmp_path.glob("out/*"))
    with pytest.raises(RefusedError, match=CAUSES[name]):
        open_scan(streamed(path, spool))


def test_the_noise_measurement_is_kept_and_gives_no_image(data_dir, spool, tmp_path):
    path = data_dir / "mrd" / "pulseq_tse_2ch_noise.h5"
    assert biasrecon("recon", path, "-o", tmp_path / "out")[0] == 0
    assert not list(tmp_path.glob("out/*"))
    assert open_scan(streamed(path, spool), noise_dir=tmp_path / "noise").slice_count == 0
    (stored,) = (tmp_path / "noise").iterdir()
    # Within the pass band: the whole band's variances over Siemens's relative bandwidth.
    expected = np.array([3.1e-12, 3.6e-12]) / 0.793
    np.testing.assert_allclose(np.load(stored)["covariance"].diagonal().real, expected, rtol=0.03)


def test_the_brain_matches_a_plain_forward_transform(data_dir):
    path = data_dir / "mrd" / "pulseq_gre_brain_16ch.h5"
    with h5py.File(path) as file:
        kspace = np.stack(file["dataset/data"][:]["data"]).view("c8").reshape(128, 16, 128)
    coils = np.fft.fftshift(np.fft.fft2(kspace, axes=(0, 2)), (0, 2))
    assert np.corrcoef(np.linalg.norm(coils, axis=1).ravel(), magnitudes(path).ravel())[0, 1] > 0.99


def test_the_accelerated_phantom_is_one_round_disc(data_dir):
    image = magnitudes(data_dir / "mrd" / "siemens_ssfp_grappa2_12ch.h5")[0]
    disc = image > 0.3 * image.max()
    assert ndimage.label(disc)[1] == 1
    assert disc.any(0).sum() == pytest.approx(disc.any(1).sum(), abs=2)
    assert image[~ndimage.binary_dilation(disc, iterations=3)].max() < 0.06 * image.max()
