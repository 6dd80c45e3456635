import numpy as np
import pytest

from adapters.mrd import readouts
from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from node.pipeline import open_scan
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, noisy, picture
from tests.adapters.mrd.scanner import (
    at,
    encoding,
    error,
    frames_of,
    measure,
    only_series,
    scan_of,
    series_of,
    space,
)
from tests.adapters.mrd.sequences import epi_encoding, epi_shot

SIZE = 48
SLICES = np.stack([np.rot90(picture((SIZE, SIZE)), n) ** (1 + n / 4) for n in range(6)])
NUMBERS = [3, 0, 4, 1, 5, 2]  # The slice counter is interleaved.


def kspace_of(image, index):
    """Each height has its own view of the coils."""
    gains = np.exp(np.random.default_rng(index).standard_normal((12, 2)) @ [0.5, 1j])
    return (coil_kspace(image, 12) * gains[:, None, None]).astype(np.complex64)


def references(count, shift=0):
    return [
        measure(
            shifted(kspace_of(np.sqrt(SLICES[n]), n), shift * n),
            centre(SIZE, 24),
            flags=readouts.CALIBRATION,
            placement=at(10 * n),
            slice=NUMBERS[n] if count == 6 else n,
        )
        for n in range(count)
    ]


def shifted(kspace, shift):
    return kspace * np.exp(-2j * np.pi * shift * (np.arange(SIZE) - SIZE // 2))[:, None]


def collapsed(members, shift):
    bands = [shifted(kspace_of(SLICES[n], n), shift * band) for band, n in enumerate(members)]
    return noisy(sum(bands), 0.001)


def stating(header, factor, delta_kz):
    heights = {"dZ": [20 * band for band in range(factor)]}
    multiband = {"spacing": heights, "deltaKz": delta_kz, "multiband_factor": factor}
    return header | {"parallelImaging": header["parallelImaging"] | {"multiband": multiband}}


HEADER = encoding(space((SIZE, SIZE)), mode="separate")


@pytest.mark.parametrize("delta_kz", [None, 1 / 60, -1 / 60, 2 * np.pi / 60, 1000 / 61])
@pytest.mark.parametrize("shift", [1 / 3, -1 / 3])
def test_the_data_decides_the_shift_whatever_the_header_s_sign_and_unit(delta_kz, shift):
    parts = references(6)
    for first in (0, 1):
        kspace = collapsed([first, first + 2, first + 4], shift)
        parts.append(measure(kspace, placement=at(10 * first), slice=NUMBERS[first]))
    series = only_series(scan_of(parts, stating(HEADER, 3, delta_kz) if delta_kz else HEADER))
    np.testing.assert_allclose(series.measurements.sampling.shifts, np.arange(3) * shift)
    assert [frame.geometry.centre[2] for frame in series.frames] == [0, 10, 20, 30, 40, 50]


@pytest.mark.parametrize("shift", [1 / 6, -1 / 6])
def test_the_shift_of_a_noisy_scan_that_is_also_accelerated(shift):
    kspace = noisy(collapsed([0, 1, 2], shift), 0.05, seed=1)
    header = encoding(space((SIZE, SIZE)), mode="separate", factor=(2, 1))
    series = only_series(scan_of([*references(3), measure(kspace, lattice(SIZE, 2))], header))
    np.testing.assert_allclose(series.measurements.sampling.shifts, np.arange(3) * shift)


def truth_of(count):
    shading = [
        np.fft.ifft2(np.fft.ifftshift(kspace_of(SLICES[n], n), (1, 2))) for n in range(count)
    ]
    return np.fft.fftshift(np.linalg.norm(shading, axis=1), (1, 2))


@pytest.mark.parametrize("step", [1, 2])
def test_cartesian_bands_are_separated(step):
    parts = [*references(2), measure(collapsed([0, 1], 0.5 / step), lattice(SIZE, step))]
    header = encoding(space((SIZE, SIZE)), mode="separate", factor=(step, 1))
    assert error(frames_of(only_series(scan_of(parts, header))), truth_of(2)) < 0.02 * step


def test_epi_bands_are_separated():
    parts = epi_shot(collapsed([0, 1], 0.5), range(SIZE))
    for n in range(2):
        single = kspace_of(SLICES[n], n)
        parts += epi_shot(single, range(12, 36), flags=readouts.CALIBRATION, slice=n, z_mm=10 * n)
    raw = scan_of(parts, epi_encoding(SIZE, SIZE, mode="separate", slice=2))
    assert error(frames_of(only_series(raw)), truth_of(2)) < 0.02


def test_two_head_slices_of_32_coils_match_an_independent_reconstruction(data_dir):
    path = data_dir / "protocols" / "sms2_cartesian_derived_32ch.h5"
    known, (series,) = np.load(path.with_suffix(".npz")), series_of(open_scan(path))
    truth = known["truth"]
    assert error(frames_of(series), truth) < 1.05 * error(known["reference"], truth)


def test_a_stopped_scan_of_single_slices_is_not_taken_for_bands():
    with pytest.raises(IncompleteError, match="not simultaneous"):
        read_scan([scan_of([*references(2), measure(collapsed([0], 0))], HEADER)])


def test_a_missing_group_is_incomplete():
    parts = [*references(6), measure(collapsed([0, 2, 4], 1 / 3), slice=NUMBERS[0])]
    with pytest.raises(IncompleteError):
        read_scan([scan_of(parts, stating(HEADER, 3, 1 / 60))])


def test_a_reference_that_is_already_shifted_is_refused():
    parts = [*references(2, 0.5), measure(collapsed([0, 1], 0.5))]
    with pytest.raises(RefusedError, match="cannot be told"):
        read_scan([scan_of(parts, stating(HEADER, 2, 1 / 40))])
