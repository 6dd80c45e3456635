import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_rescale

from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from node.pipeline import open_scan
from recon_core.finishing.diffusion import measure_diffusion
from tests.adapters.mrd.phantoms import coil_kspace, noisy, picture, positions
from tests.adapters.mrd.scanner import encoding, measure, scan_of, space, stacks_from
from tests.adapters.mrd.sequences import diffusion_table, epi_encoding, epi_shot
from tests.node.commands import biasrecon
from tests.peers import dciodvfy_errors
from tests.programs import require

TRUTH = picture((32, 32))
HEADER = epi_encoding(32, 32)
TENSOR = np.diag([1.5e-3, 0.6e-3, 0.3e-3])
AXES = [(1 / 3, 2 / 3, 2 / 3), (2 / 3, 1 / 3, -2 / 3), (-2 / 3, 2 / 3, -1 / 3)]
WEIGHTINGS = [(0, (0, 0, 0))] + [(b, axis) for b in (500, 1000) for axis in AXES]


def shot(index, seed, lines=range(32), **counters):
    """With a phase of its own, as motion gives it."""
    b_value, direction = WEIGHTINGS[index]
    offset, *slopes = np.random.default_rng(seed).uniform(-3, 3, 3)
    phase = offset + np.tensordot(slopes, positions(TRUTH.shape), 1)
    image = TRUTH * np.exp(1j * phase - b_value * (TENSOR @ direction @ direction))
    return epi_shot(noisy(coil_kspace(image, 4), 0.005, seed), lines, **counters)


def finished(scan, method="sense"):
    (acquisition,) = scan.acquisitions()
    return measure_diffusion(stacks_from(acquisition.measurements, method))


@pytest.mark.parametrize(
    ("counter", "method"), [("repetition", "biasrecon"), ("contrast", "sense")]
)
def test_averages_are_magnitudes_and_the_adc_is_the_mean_diffusivity(counter, method):
    parts = [
        part
        for index, average in np.ndindex(7, 2)
        for part in shot(index, 2 * index + average, average=average, **{counter: index})
    ]
    raw = scan_of(parts, HEADER, sequenceParameters=diffusion_table(WEIGHTINGS, counter))
    weighted, trace, adc = finished(read_scan([raw]), method)
    assert [frame.b_value for frame in weighted.frames] == [b for b, _ in WEIGHTINGS]
    np.testing.assert_allclose([f.diffusion_direction for f in weighted.frames[1:4]], AXES)
    np.testing.assert_allclose(weighted.pixels[0], TRUTH, atol=0.04)
    assert [(f.b_value, f.diffusion_direction) for f in trace.frames] == [
        (b, None) for b in (0, 500, 1000)
    ]
    assert (trace.kind, adc.kind, adc.label) == ("trace", "adc", "ADC")
    assert adc.pixels[0, TRUTH > 0.5].mean() == pytest.approx(800, rel=0.01)
    assert not adc.pixels[0, TRUTH < 1e-4].any()


def test_siemens_readouts_carry_the_b_matrix_in_the_scanner_s_axes():
    parts = []
    for index, (b_value, direction) in enumerate(WEIGHTINGS[:4]):
        x, y, z = np.multiply(direction, [1, -1, -1]) * b_value**0.5
        words = [x * abs(x), y * abs(y), z * abs(z), x * y, x * z, y * z, b_value]
        for part in shot(index, index, repetition=index):
            part.heads["user_int"][:, :7] = np.rint(words) + 16384
            parts.append(part)
    raw = scan_of(parts, HEADER, "SIEMENS", measurementInformation={"patientPosition": "HFS"})
    frames = finished(read_scan([raw]))[0].frames
    assert [frame.b_value for frame in frames] == [0, 500, 500, 500]
    np.testing.assert_allclose([f.diffusion_direction for f in frames[1:]], AXES, atol=0.01)


def test_other_words_in_the_readouts_are_no_b_matrix():
    raw = scan_of(shot(0, 0), HEADER, "SIEMENS")
    raw.heads["user_int"] = 17_000
    assert [stack.frames[0].b_value for stack in finished(read_scan([raw]))] == [None]


def test_a_scan_that_lacks_a_weighting_is_incomplete():
    parts = [part for index in range(6) for part in shot(index, index, repetition=index)]
    with pytest.raises(IncompleteError, match="6 of its 7 diffusion weightings"):
        read_scan([scan_of(parts, HEADER, sequenceParameters=diffusion_table(WEIGHTINGS))])


def test_several_shots_for_one_image_are_refused():
    table = diffusion_table(WEIGHTINGS[1:2])
    trains = [part for n in (0, 1) for part in shot(1, n, range(n, 32, 2), segment=n)]
    lines = measure(coil_kspace(TRUTH, 4))
    for parts, header in ((trains, HEADER), (lines, encoding(space((32, 32))))):
        with pytest.raises(RefusedError, match="multi-shot diffusion"):
            read_scan([scan_of(parts, header, sequenceParameters=table)])


def test_the_water_sphere(data_dir):
    _, trace, adc = finished(open_scan(data_dir / "protocols" / "epi_diffusion_synthetic_8ch.h5"))
    inside = trace.pixels[0] > 0.5 * trace.pixels[0].max()
    assert np.median(adc.pixels[0, inside]) == pytest.approx(2000, rel=0.03)


def test_dcm2niix_reads_the_b_values_and_directions(tmp_path):
    parts = [
        part
        for index, height in np.ndindex(7, 3)
        for part in shot(index, index, repetition=index, slice=height, z_mm=5 * height)
    ]
    raw = scan_of(parts, HEADER, sequenceParameters=diffusion_table(WEIGHTINGS))
    path, out = raw.save(tmp_path / "scan.h5"), tmp_path / "out"
    assert biasrecon("recon", path, "-o", out, "--method", "sense").status == 0
    weighted, trace, adc = (sorted(folder.glob("*.dcm")) for folder in sorted(out.iterdir()))
    assert (len(weighted), len(trace), len(adc)) == (21, 9, 3)
    assert not [error for files in (weighted, trace, adc) for error in dciodvfy_errors(files[-1])]
    image = pydicom.dcmread(adc[0])
    assert apply_rescale(image.pixel_array, image)[16, 16] == pytest.approx(800, rel=0.03)

    command = [require("dcm2niix"), "-f", "dwi", "-o", tmp_path, weighted[0].parent]
    subprocess.run(command, check=True, capture_output=True)
    assert np.loadtxt(tmp_path / "dwi.bval").tolist() == [b for b, _ in WEIGHTINGS]
    # Its rows run from the back to the front.
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "dwi.bvec").T[1:4] * [1, -1, 1], AXES, atol=1e-4
    )


def test_no_volume_takes_on_another_s_contrast():
    def images(last):
        parts = [part for index in range(6) for part in shot(index, index, repetition=index)]
        parts += shot(last, 6, repetition=6)
        raw = scan_of(parts, HEADER, sequenceParameters=diffusion_table(WEIGHTINGS))
        return finished(read_scan([raw]), "biasrecon")[0].pixels

    usual, changed = images(6), images(1)
    assert np.abs(changed[6] - usual[6]).max() > 0.05
    np.testing.assert_allclose(changed[5], usual[5], atol=1e-4)
