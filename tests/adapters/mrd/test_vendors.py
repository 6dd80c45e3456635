"""What the Siemens, GE and Philips converters really write."""

from datetime import time

import numpy as np
import pytest

from adapters.mrd import readouts
from adapters.mrd.reader import read_scan
from adapters.scan import RefusedError
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import (
    at,
    encoding,
    error,
    flag,
    frames_of,
    measure,
    noise_readouts,
    only_series,
    scan_of,
    series_of,
    space,
)

TRUTH = picture((48, 40))
KSPACE = coil_kspace(TRUTH, 6)
SPACE = space((40, 48))
GE = "GE MEDICAL SYSTEMS"


def test_a_ge_slab_is_not_taken_for_slices():
    planes = coil_kspace(picture((12, 48, 40)), 2).swapaxes(0, 1)
    parts = [measure(plane, placement=at(5 * n), slice=n) for n, plane in enumerate(planes)]
    kind = {"userParameterString": {"name": "mrAcquisitionType", "value": "3D"}}
    with pytest.raises(RefusedError, match="partitions as slices"):
        read_scan([scan_of(parts, encoding(SPACE, slice=12), GE, userParameters=kind)])


@pytest.mark.parametrize(("vendor", "thickness"), [(GE, 4), ("Other", 5.5)])
def test_ge_gives_the_slice_spacing_where_the_thickness_belongs(vendor, thickness):
    header = encoding(space((40, 48), (80, 96, 4)), space((40, 48), (80, 96, 5.5)))
    (frame,) = only_series(scan_of(measure(KSPACE), header, vendor)).frames
    assert frame.geometry.thickness == thickness


def test_readout_oversampling_that_the_field_of_view_leaves_out():
    wide = coil_kspace(np.pad(TRUTH, [(0, 0), (20, 20)]), 6)
    scan = read_scan([scan_of(measure(wide), encoding(space((80, 48), (80, 96)), SPACE))])
    assert error(frames_of(series_of(scan)[0])[0], TRUTH) < 0.01
    assert "oversampling" in scan.notes[0]


def test_a_recon_matrix_that_is_coarser_both_ways_is_no_oversampling():
    raw = scan_of(measure(KSPACE), encoding(SPACE, space((20, 24), (80, 96))))
    assert error(frames_of(only_series(raw), "zero-filled")[0], picture((24, 20))) < 0.05


@pytest.mark.parametrize(
    ("vendor", "name", "written", "read"),
    [
        ("SIEMENS", "t1_tse_sag", 100, None),
        ("SIEMENS", "t2_tse_third_try", 2500, None),
        ("SIEMENS", "t2_tirm_tra_dark-fluid", 2500, 2500),
        ("SIEMENS", "AX T2FLAIR", 2500, 2500),
        ("SIEMENS", "t1_mprage_sag", 900, 900),
        ("SIEMENS", "tfl_psir_seg", 300, 300),
        (GE, "any", 100, 100),
        (GE, "any", 0, None),
    ],
)
def test_an_inversion_time_needs_an_inversion(vendor, name, written, read):
    sections = {
        "measurementInformation": {"protocolName": name},
        "sequenceParameters": {"TI": written},
    }
    scan = read_scan([scan_of(measure(KSPACE), encoding(SPACE), vendor, **sections)])
    assert scan.protocol.inversion_time_ms == read
    assert series_of(scan)[0].frames[0].inversion_time_ms == read


@pytest.mark.parametrize("counter", ["set", "contrast"])
def test_each_inversion_has_its_time_and_flip_angle(counter):
    parts = [measure(KSPACE, **{counter: n}) for n in (0, 1)]
    sequence = {"TI": [700, 2500], "flipAngle_deg": [4, 5]}
    scan = read_scan([scan_of(parts, encoding(SPACE), "SIEMENS", sequenceParameters=sequence)])
    frames = [series.frames[0] for series in series_of(scan)]
    assert [(f.inversion_time_ms, f.flip_angle_deg) for f in frames] == [(700, 4), (2500, 5)]


def dynamic(first_stamp, step, vendor, wrap=2**32, **sections):
    parts = [measure(KSPACE, repetition=n) for n in range(3)]
    for n, part in enumerate(parts):
        part.heads["acquisition_time_stamp"] = (first_stamp + n * step + np.arange(48)) % wrap
    scan = read_scan([scan_of(parts, encoding(SPACE), vendor, **sections)])
    return scan.protocol.start_time, [frame.elapsed_s for frame in series_of(scan)[0].frames]


def test_siemens_stamps_are_the_time_of_day_even_across_midnight():
    day = 24 * 3600 * 400
    assert dynamic(10 * 3600 * 400, 4000, "SIEMENS") == (time(10), [0, 10, 20])
    assert dynamic(day - 2000, 4000, "SIEMENS", day) == (time(23, 59, 55), [0, 10, 20])


def test_other_stamps_count_from_the_series_time_but_ge_s_time_the_conversion():
    sections = {"measurementInformation": {"seriesTime": "09:30:00"}}
    assert dynamic(777, 10_000, None, **sections) == (time(9, 30), [0, 10, 20])
    assert dynamic(1_700_000_000, 60, GE, **sections) == (time(9, 30), [None] * 3)


def test_the_acquisition_is_described():
    wide = coil_kspace(np.pad(TRUTH, [(6, 6), (20, 20)]), 3)
    labels = [{"coilName": name} for name in ("Body_18:1:B1", "Spine_32:1:S1", "Body_18:1:B2")]
    raw = scan_of(
        measure(wide, lattice(60, 2, 12)),
        encoding(space((80, 60)), space((80, 96), (80, 96)), factor=(2, 1)),
        acquisitionSystemInformation={"coilLabel": labels},
    )
    found = read_scan([raw]).protocol
    assert (found.acquisition_matrix, found.acceleration) == ((40, 48), (2, 1))
    assert (found.coil, found.pixel_bandwidth_hz) == ("Body_18+Spine_32", 2500)


@pytest.mark.parametrize("flagged", [48, 8])
def test_siemens_image_lines_that_ask_for_raw_data_correction(flagged):
    lines = measure(KSPACE.conj(), flags=centre(48, flagged) * flag(29))
    raw = scan_of([noise_readouts(1e-3 * np.eye(6)), lines], encoding(SPACE), "SIEMENS")
    assert error(frames_of(only_series(raw))[0], TRUTH) < 0.01


def test_a_separate_reference_lies_about_the_centre_that_the_readouts_name():
    parts = [measure(KSPACE, centre(48, 24), flags=flag(20)), measure(KSPACE, lattice(48, 2))]
    for part in parts:
        part.heads["idx"]["user"][:, 5] = 24
    header = encoding(SPACE, lines=(0, 47, 19), factor=(2, 1), mode="separate")
    calibration = only_series(scan_of(parts, header, "SIEMENS")).measurements.calibration
    np.testing.assert_array_equal(calibration[0].any((0, 2)), centre(32, 24))


def test_a_partial_fourier_slab_is_checked_at_the_centre_that_the_readouts_name():
    slab = picture((32, 32, 16))
    part = measure(coil_kspace(slab, 2).conj(), np.arange(32)[:, None] >= 8, centres=(16, 8))
    part.heads["idx"]["user"][:, 5:7] = 16, 8
    header = encoding(space((16, 32, 32)), lines=(0, 31, 10), partitions=(0, 23, 16))
    assert (
        error(frames_of(only_series(scan_of(part, header, "SIEMENS")), "zero-filled"), slab) < 0.05
    )


def test_the_readouts_tell_a_table_move_that_the_header_leaves_out():
    def table(*travels):
        parts = [measure(KSPACE, placement=at(n), slice=n) for n in range(len(travels))]
        for part, travel in zip(parts, travels, strict=True):
            part.heads["patient_table_position"][:, 2] = travel
        raw = scan_of(parts, encoding(SPACE), "Siemens Healthineers")
        return read_scan([raw]).protocol.table_position_mm

    assert (table(0), table(-300), table(-1_040_000)) == (None, (0, 0, -0.3), (0, 0, -1040))
    with pytest.raises(RefusedError, match="table moved"):
        table(-1_040_000, -1_240_000)


@pytest.mark.parametrize("bipolar", [False, True])
def test_philips_does_not_flag_reversed_echoes(bipolar):
    later = coil_kspace(TRUTH**2 / 3, 6)
    echoes = [KSPACE, later[..., ::-1] if bipolar else later, later]
    parts = [measure(echo, placement=np.zeros((4, 3)), contrast=n) for n, echo in enumerate(echoes)]
    scan = read_scan([scan_of(parts, encoding(SPACE), "PHILIPS")])
    for series, truth in zip(series_of(scan), [TRUTH, TRUTH**2, TRUTH**2], strict=True):
        assert error(frames_of(series)[0], truth) < 0.01
    assert not scan.has_orientation
    assert any("philips_to_ismrmrd" in note for note in scan.notes)


def test_philips_echoes_whose_direction_the_data_does_not_tell():
    symmetric = coil_kspace(TRUTH + np.roll(TRUTH[:, ::-1], 1, 1), 1)
    parts = [measure(symmetric, contrast=n) for n in (0, 1)]
    with pytest.raises(RefusedError, match="reversed"):
        read_scan([scan_of(parts, encoding(SPACE), "PHILIPS")])
    parts[1].heads["flags"] = readouts.REVERSE
    assert read_scan([scan_of(parts, encoding(SPACE), "PHILIPS")]).slice_count == 2
