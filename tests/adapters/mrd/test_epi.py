import numpy as np
import pytest
from scipy import ndimage

from adapters.mrd import readouts
from adapters.mrd.reader import read_scan
from adapters.scan import Conventions, IncompleteError, RefusedError
from node.pipeline import open_scan
from tests.adapters.mrd.phantoms import centre, coil_kspace, noisy, picture
from tests.adapters.mrd.scanner import (
    encoding,
    error,
    frames_of,
    measure,
    noise_readouts,
    only_series,
    scan_of,
    series_of,
    space,
)
from tests.adapters.mrd.sequences import epi_encoding, epi_shot

TRUTH = picture((48, 40))
KSPACE = coil_kspace(TRUTH, 8)
HEADER = epi_encoding(40, 48)


def image_of(parts, header=HEADER):
    return frames_of(only_series(scan_of(parts, header)))


@pytest.mark.parametrize("seed", range(16))
def test_any_ghost_goes_with_or_without_ramps_and_navigators(seed):
    random = np.random.default_rng(seed)
    ramps, shots = seed % 2 == 0, 1 + seed // 8 * 2
    options = {"ghost": random.uniform(-1, 1, 2) * [np.pi, 0.5], "x_mm": random.uniform(-30, 30)}
    options |= {"ramps": ramps, "navigators": seed % 4 < 2}
    order = np.arange(48)[:: random.choice([1, -1])]
    parts = [part for n in range(shots) for part in epi_shot(KSPACE, order[n::shots], **options)]
    assert error(image_of(parts, epi_encoding(40, 48, ramps))[0], TRUTH) < 0.01


def test_a_header_that_says_cartesian_and_counts_the_oversampling():
    header = encoding(space((80, 48)), space((40, 48)))
    assert error(image_of(epi_shot(KSPACE, range(48), ramps=False), header)[0], TRUTH) < 0.01


def test_each_image_of_a_time_series_has_its_own_navigators():
    parts = []
    for time, height in np.ndindex(3, 2):
        options = {"ghost": (time - height, 0.1 * time), "repetition": time, "slice": height}
        parts += epi_shot(KSPACE * (1 + time), range(48), z_mm=5 * height, **options)
    assert error(image_of(parts), TRUTH * np.repeat([1, 2, 3], 2)[:, None, None]) < 0.01


@pytest.mark.parametrize("navigators", [True, False])
@pytest.mark.parametrize("reference", ["EPI", "gradient echo"])
def test_acceleration_with_partial_fourier(reference, navigators):
    options = {"ghost": (2.5, -0.3), "navigators": navigators}
    parts = epi_shot(KSPACE, range(12, 36), flags=readouts.CALIBRATION, **options)
    headers = [epi_encoding(40, 48, factor=(2, 1), mode="separate", lines=(8, 47, 24))]
    if reference == "gradient echo":
        wide = coil_kspace(np.sqrt(TRUTH), 8)
        parts = [measure(wide[..., 4:36], centre(48, 24), flags=readouts.CALIBRATION)]
        parts[0].heads["encoding_space_ref"] = 1
        headers.append(encoding(space((32, 48), (80, 96))))
    parts += epi_shot(KSPACE, range(8, 48, 2), **options)
    assert error(image_of(parts, headers)[0], TRUTH) < 0.05


def test_the_noise_covariance_is_that_of_the_regridded_samples():
    parts = epi_shot(0 * KSPACE[:2], range(48))
    for seed, part in enumerate(parts):
        part.data[0] = noisy(part.data[0], 0.5**0.5, seed)
    series = only_series(scan_of([noise_readouts(np.eye(2)), *parts], HEADER))
    stated = series.measurements.noise.diagonal().real.mean()
    assert np.mean(np.abs(series.kspace) ** 2) == pytest.approx(stated, rel=0.1)


def test_a_spike_in_a_reversed_line():
    parts = epi_shot(noisy(KSPACE, 0.001), range(48))
    parts[3 + 7].data[0][:, 20] += 10
    assert error(image_of(parts)[0], TRUTH) < 0.01


def test_a_stopped_train_is_incomplete():
    with pytest.raises(IncompleteError):
        read_scan([scan_of(epi_shot(KSPACE, range(40)), HEADER)])


def test_samples_on_ramps_of_unknown_length_are_refused():
    with pytest.raises(RefusedError, match="trajectory cannot be known"):
        read_scan([scan_of(epi_shot(KSPACE, range(48)), epi_encoding(48, 48, ramps=False))])


def test_acceleration_without_navigators_or_a_reference_is_refused():
    parts = epi_shot(KSPACE, range(0, 48, 2), navigators=False)
    with pytest.raises(RefusedError, match="needs navigators"):
        read_scan([scan_of(parts, epi_encoding(40, 48, factor=(2, 1)))])


@pytest.mark.parametrize(
    "name", ["skyra_2ch", "pulseq_4ch", "ge_4shot_nonav_8ch", "ge_accel2_nonav_8ch"]
)
def test_measured_scans_match_an_independent_reconstruction(data_dir, name):
    path = data_dir / "protocols" / f"epi_{name}.h5"
    (reference,), scan = np.load(path.with_suffix(".npz"))["reference"], open_scan(path)
    (image,) = frames_of(series_of(scan)[0])
    if scan.fft_sign != Conventions().fft_sign:
        image = np.roll(image[::-1, ::-1], 1, (0, 1))
    inside = ndimage.binary_fill_holes(reference > 0.3 * np.percentile(reference, 99))
    outside = ~ndimage.binary_dilation(inside, iterations=3) & inside.any(0)
    ghost, expected = (each[outside].mean() / each[inside].mean() for each in (image, reference))
    assert error(image, reference) < 0.04 and ghost < expected + 0.002
    assert not [note for note in scan.notes if "spike" in note]
