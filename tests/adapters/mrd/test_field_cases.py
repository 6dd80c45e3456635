"""Faults that users have met in other software. Geometry and noise have their own files."""

import tracemalloc

import numpy as np
import pytest

import recon_core
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.reader import read_scan
from adapters.scan import Identity, RefusedError, Scanner
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import (
    at,
    encoding,
    error,
    flag,
    frames_of,
    measure,
    only_series,
    scan_of,
    series_of,
    space,
)

TRUTH = picture((64, 48))
KSPACE = coil_kspace(TRUTH, 8)
SPACE = space((48, 64))


def test_a_two_channel_correction_readout_among_eight_channels():
    parts = [measure(KSPACE[:2, 32:33], flags=flag(29)), measure(KSPACE)]
    assert error(frames_of(only_series(scan_of(parts, encoding(SPACE))))[0], TRUTH) < 0.01


def test_a_header_with_only_the_required_elements():
    required = {"encodedSpace": SPACE, "reconSpace": SPACE, "trajectory": "cartesian"}
    scan = read_scan([scan_of(measure(KSPACE), required)])
    assert (scan.identity, scan.scanner, scan.protocol.name) == (Identity(), Scanner(), "")
    assert error(frames_of(series_of(scan)[0])[0], TRUTH) < 0.01


def test_an_unknown_element_another_order_and_an_empty_date():
    backwards = dict(reversed(encoding(SPACE).items())) | {"novelty": {"x": 1}}
    raw = scan_of(measure(KSPACE), backwards, subjectInformation={"patientID": "007"})
    xml = raw.xml.replace(b"<patientID>", b"<patientBirthdate/><patientID>")
    scan = read_scan([MemoryScan(xml, raw.heads, raw.data)])
    assert scan.identity == Identity(patient_id="007")
    assert error(frames_of(series_of(scan)[0])[0], TRUTH) < 0.01


def test_partial_fourier_whose_stated_centre_is_8_lines_from_the_peak():
    part = measure(KSPACE, np.arange(64) >= 16, centres=(16, 0))
    with pytest.raises(RefusedError, match=r"peaks at line 16.*is line 24"):
        read_scan([scan_of(part, encoding(space((48, 64)), lines=(0, 47, 24)))])


@pytest.mark.parametrize("partitions", [(0, 0, 0), (0, 1, 1)])
def test_an_encoded_depth_of_2_with_one_partition(partitions):
    parts = [measure(KSPACE, placement=at(n), slice=n) for n in range(3)]
    header = encoding(space((48, 64, 2), (96, 128, 3)), partitions=partitions)
    series = only_series(scan_of(parts, header))
    assert [frame.geometry.thickness for frame in series.frames] == [3, 3, 3]


def test_lines_0_to_199_in_a_matrix_of_188():
    part, matrix = measure(coil_kspace(picture((200, 16)), 2)), space((16, 188))
    scan = read_scan([scan_of(part, encoding(matrix, lines=(0, 199, 100)))])
    assert "widened to 200" in scan.notes[0]
    assert error(frames_of(series_of(scan)[0])[0], picture((188, 16))) < 0.01
    with pytest.raises(RefusedError, match="0 to 199, but its limits are 0 to 187"):
        read_scan([scan_of(part, encoding(matrix))])


@pytest.mark.parametrize("size", [63, 64])
@pytest.mark.parametrize("width", [23, 24])
@pytest.mark.parametrize("mode", ["embedded", "separate"])
def test_a_point_stays_put_with_odd_and_even_sizes(size, width, mode):
    point = np.zeros((size, size))
    point[20, 41] = 1
    kspace = coil_kspace(point + 0.05 * picture(point.shape), 8)
    parts = [measure(kspace, lattice(size, 2, width))]
    if mode == "separate":
        parts = [
            measure(kspace, centre(size, width), flags=flag(20)),
            measure(kspace, lattice(size, 2)),
        ]
    raw = scan_of(parts, encoding(space((size, size)), factor=(2, 1), mode=mode))
    image = frames_of(only_series(raw))[0]
    assert np.unravel_index(image.argmax(), image.shape) == (20, 41)
    assert np.sort(image.ravel())[-2] < 0.5 * image.max()


def test_128_channels_in_a_small_slice():
    raw = scan_of(
        measure(coil_kspace(TRUTH, 128), lattice(64, 2, 16)), encoding(SPACE, factor=(2, 1))
    )
    tracemalloc.start()
    series = only_series(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * series.kspace.nbytes
    assert error(frames_of(series)[0], TRUTH) < 0.03


def test_noisy_k_space_that_was_undersampled_first():
    noise = np.random.default_rng(0).standard_normal((*KSPACE.shape, 2)).view(complex)[..., 0]
    noisy = (KSPACE + 0.02 * noise).astype(np.complex64)
    levels = []
    for step in (1, 2):
        raw = scan_of(measure(noisy, lattice(64, step, 16)), encoding(SPACE, factor=(step, 1)))
        result = recon_core.reconstruct(only_series(raw).measurements, "sense")
        assert np.abs(result.image[0, 0])[TRUTH > 0.5].mean() == pytest.approx(
            TRUTH[TRUTH > 0.5].mean(), rel=0.05
        )
        levels.append(result.adaptation.noise_level)
    assert levels[1] == pytest.approx(levels[0], rel=0.2)
