import numpy as np
import pytest

from adapters.mrd.noise import NoiseStore
from adapters.mrd.reader import read_scan
from tests.adapters.mrd.phantoms import coil_kspace, picture
from tests.adapters.mrd.scanner import (
    encoding,
    flag,
    measure,
    noise_readouts,
    scan_of,
    series_of,
    space,
)

KSPACE = coil_kspace(picture((32, 32)), 3)
ENCODING = encoding(space((32, 32)))
MIXING = 0.01 * np.array([[1, 0, 0], [1j, 2, 0], [0, 0, 3]])
COVARIANCE = MIXING @ MIXING.conj().T


def assert_noise(scan, expected):
    found = series_of(scan)[0].measurements.noise
    np.testing.assert_allclose(found, expected, atol=0.06 * np.abs(expected).max())


def system(names):
    return {"coilLabel": [{"coilName": name} for name in names]}


def noise_scan(mixing=MIXING, extra=()):
    return scan_of(
        [noise_readouts(mixing), *extra],
        ENCODING,
        measurementInformation={"measurementID": "007"},
        acquisitionSystemInformation=system("ABC"),
    )


def dependent_scan(names):
    dependency = {"dependencyType": "NOISE", "measurementID": "007"}
    return scan_of(
        measure(KSPACE[: len(names)]),
        ENCODING,
        measurementInformation={"measurementID": "008", "measurementDependency": dependency},
        acquisitionSystemInformation=system(names),
    )


def test_noise_in_the_scan_is_scaled_for_dwell_time_and_averages():
    parts = [noise_readouts(MIXING, dwell=30), measure(KSPACE), measure(KSPACE, average=1)]
    scan = read_scan([scan_of(parts, ENCODING)])
    assert scan.noise_source == "in scan"
    assert_noise(scan, COVARIANCE * 30 / 5 / 2)


def test_the_other_fft_sign_conjugates_the_noise_too():
    scan = read_scan([scan_of([noise_readouts(MIXING), measure(KSPACE)], ENCODING, "SIEMENS")])
    assert_noise(scan, COVARIANCE.conj())


@pytest.mark.parametrize(("names", "order"), [("CAB", [2, 0, 1]), ("CB", [2, 1])])
def test_an_earlier_measurement_outlasts_a_restart_and_is_matched_by_name(tmp_path, names, order):
    assert read_scan([noise_scan()], store=NoiseStore(tmp_path)).slice_count == 0
    scan = read_scan([dependent_scan(names)], store=NoiseStore(tmp_path))
    assert scan.noise_source == "measurement 007"
    assert_noise(scan, COVARIANCE[np.ix_(order, order)])


def test_an_adjustment_scan_gives_its_noise_and_no_image():
    array_and_body = [measure(KSPACE[:coils], flags=flag(29), set=3 - coils) for coils in (3, 2)]
    adjustment = noise_scan(extra=array_and_body)
    assert read_scan([adjustment]).slice_count == 0
    assert_noise(read_scan([adjustment, dependent_scan("ABC")]), COVARIANCE)


def test_siemens_names_its_adjustment_scan():
    parts, name = [noise_readouts(MIXING), measure(KSPACE, flags=flag(29))], "AdjCoilSens"
    raw = scan_of(parts, ENCODING, "SIEMENS", measurementInformation={"protocolName": name})
    assert read_scan([raw]).slice_count == 0


def test_stored_noise_is_never_replaced(tmp_path):
    read_scan([noise_scan()], store=NoiseStore(tmp_path))
    assert (
        "already stored" in read_scan([noise_scan(2 * MIXING)], store=NoiseStore(tmp_path)).notes[0]
    )
    assert_noise(read_scan([dependent_scan("ABC")], store=NoiseStore(tmp_path)), COVARIANCE)


@pytest.mark.parametrize(
    ("raws", "cause"),
    [
        ([dependent_scan("ABC")], "has not been received"),
        ([noise_scan(), dependent_scan("ABX")], "channels differ"),
        ([scan_of([noise_readouts(MIXING[:2, :2]), measure(KSPACE)], ENCODING)], "channels differ"),
        ([scan_of([noise_readouts(0 * MIXING), measure(KSPACE)], ENCODING)], "empty"),
        (
            [
                scan_of(
                    [
                        noise_readouts(MIXING / 1000),
                        measure(KSPACE + np.stack(noise_readouts(MIXING, 32, 32).data, 1)),
                    ],
                    ENCODING,
                )
            ],
            "far noisier",
        ),
    ],
)
def test_noise_that_does_not_fit_is_not_used_and_a_note_says_so(raws, cause):
    scan = read_scan(raws)
    assert scan.noise_source is None
    assert series_of(scan)[0].measurements.noise is None
    assert cause in " ".join(scan.notes)
