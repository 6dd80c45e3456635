from dataclasses import replace

import numpy as np
import pytest

from adapters.mrd import readouts, scratch
from adapters.mrd.reader import read_scan
from node.pipeline import reconstruct_scan
from recon_core.types import Options
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, noisy, picture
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
    stacks_from,
)

TRUTH = picture((48, 40))
KSPACE = coil_kspace(TRUTH, 6)
SPACE = space((40, 48))
SLAB = picture((20, 32, 24))
SLAB_KSPACE = coil_kspace(SLAB, 8)
SLAB_SPACE = space((24, 32, 20))


def assert_unfolded(series, truth):
    assert error(frames_of(series), truth) < error(frames_of(series, "zero-filled"), truth) / 4


def test_oversampling_is_removed_and_brightness_kept():
    wide = coil_kspace(np.pad(TRUTH, [(6, 6), (20, 20)]), 6)
    series = only_series(scan_of(measure(wide), encoding(space((80, 60)), SPACE)))
    assert series.kspace.shape == (1, 6, 60, 40)
    np.testing.assert_allclose(frames_of(series, "zero-filled")[0], TRUTH, atol=1e-3)
    assert series.frames[0].geometry.spacing == (2, 2)


@pytest.mark.parametrize("encoded_lines", [36, 48])
def test_reduced_phase_resolution_is_interpolated_after_the_core(encoded_lines):
    encoded = space((40, encoded_lines), (80, 96))
    raw = scan_of(measure(KSPACE[:, 6:42]), encoding(encoded, SPACE, lines=(0, 35, 18)))
    series = only_series(raw)
    assert series.kspace.shape == (1, 6, 36, 40)
    assert error(frames_of(series)[0], TRUTH) < 0.02


def test_interpolation_to_the_recon_matrix():
    series = only_series(scan_of(measure(KSPACE), encoding(SPACE, space((80, 96), (80, 96)))))
    assert np.abs(frames_of(series, "zero-filled")[0] - picture((96, 80))).max() < 0.03
    assert series.frames[0].geometry.spacing == (1, 1)


def test_a_rectangular_field_of_view_has_its_own_spacing():
    series = only_series(scan_of(measure(KSPACE), encoding(space((40, 48), (200, 120)))))
    assert series.frames[0].geometry.spacing == (2.5, 5)


@pytest.mark.parametrize(("first", "last"), [(12, 47), (0, 35)])
def test_partial_fourier_is_missing_data(first, last):
    mask = (np.arange(48) >= first) & (np.arange(48) <= last)
    part = measure(KSPACE, mask, centres=(24 - first, 0))
    series = only_series(scan_of(part, encoding(SPACE, lines=(0, 35, 24 - first))))
    np.testing.assert_array_equal(series.kspace[0], KSPACE * mask[:, None])


def test_partial_fourier_that_the_limits_do_not_show_is_noted():
    scan = read_scan([scan_of(measure(KSPACE, np.arange(48) >= 12), encoding(SPACE))])
    assert "taken as partial Fourier" in scan.notes[0]


def test_an_asymmetric_echo_stays_exactly_zero_without_its_oversampling():
    wide = coil_kspace(np.pad(TRUTH, [(0, 0), (20, 20)]), 6)
    raw = scan_of(measure(wide, columns=slice(20, None)), encoding(space((80, 48)), SPACE))
    series = only_series(raw)
    np.testing.assert_array_equal(series.kspace.any((0, 1, 2)), np.arange(40) >= 10)
    np.testing.assert_array_equal(series.mask[0], np.arange(40) >= 10)
    assert error(frames_of(series)[0], TRUTH) < 0.04


def test_discarded_samples_count_toward_the_centre_and_are_not_used():
    part = measure(np.pad(KSPACE, [(0, 0), (0, 0), (3, 5)], constant_values=1e3))
    part.heads["discard_pre"], part.heads["discard_post"], part.heads["center_sample"] = 3, 5, 23
    np.testing.assert_array_equal(only_series(scan_of(part, encoding(SPACE))).kspace[0], KSPACE)


def test_embedded_calibration_lines_of_both_kinds_are_data():
    mask, imaging = lattice(48, 2, 16), lattice(48, 2)
    flags = np.where(imaging, flag(21), flag(20)) * centre(48, 16)
    raw = scan_of(
        measure(KSPACE, mask, flags=flags), encoding(SPACE, factor=(2, 1), mode="embedded")
    )
    series = only_series(raw)
    np.testing.assert_array_equal(series.kspace[0], KSPACE * mask[:, None])
    assert error(frames_of(series)[0], TRUTH) < 0.03


@pytest.mark.parametrize("mode", ["separate", "other"])
@pytest.mark.parametrize("first_line", [0, 16])
def test_a_separate_reference_feeds_the_maps_and_is_not_data(mode, first_line):
    other_contrast = coil_kspace(5 * np.sqrt(TRUTH), 6)[:, 16:32, 8:32]
    reference = measure(other_contrast, flags=flag(20), centres=(first_line + 8, 0))
    parts = [reference, measure(KSPACE, lattice(48, 2))]
    series = only_series(scan_of(parts, encoding(SPACE, factor=(2, 1), mode=mode)))
    np.testing.assert_array_equal(series.kspace[0], KSPACE * lattice(48, 2)[:, None])
    np.testing.assert_array_equal(series.measurements.calibration[0, :, 8:24, 4:28], other_contrast)
    assert_unfolded(series, TRUTH[None])


def test_a_reference_may_have_its_own_encoding():
    reference = measure(KSPACE[:, 16:32], flags=flag(20))
    reference.heads["encoding_space_ref"] = 1
    encodings = [encoding(SPACE, factor=(2, 1)), encoding(space((40, 16), (80, 96)))]
    series = only_series(scan_of([reference, measure(KSPACE, lattice(48, 2))], encodings))
    np.testing.assert_array_equal(
        series.measurements.calibration[0, :, 8:24], KSPACE[:, 16:32, 4:36]
    )


def test_interleaved_frames_calibrate_each_other():
    parts = [
        measure(KSPACE * (1 + n / 50), lattice(48, 2, shift=n), repetition=n) for n in range(4)
    ]
    series = only_series(scan_of(parts, encoding(SPACE, factor=(2, 1), mode="interleaved")))
    assert [frame.repetition for frame in series.frames] == [0, 1, 2, 3]
    assert_unfolded(series, np.stack([TRUTH * (1 + n / 50) for n in range(4)]))


@pytest.mark.parametrize("counter", ["repetition", "contrast"])
def test_calibration_lines_in_the_first_frame_serve_the_later_ones(counter):
    parts = [
        measure(KSPACE, lattice(48, 2, 16)),
        measure(KSPACE / 2, lattice(48, 2), **{counter: 1}),
    ]
    *_, series = series_of(read_scan([scan_of(parts, encoding(SPACE, factor=(2, 1)))]))
    reference = series.measurements.calibration[-1]
    np.testing.assert_array_equal(reference[:, 8:24], KSPACE[:, 16:32, 4:36])


def test_each_line_is_averaged_by_its_own_count_and_segments_merge():
    parts = [
        measure(KSPACE * 0.5, np.arange(48) % 2 == segment, segment=segment) for segment in (0, 1)
    ]
    parts.append(measure(KSPACE * 1.5, centre(48, 10), average=1))
    kspace = only_series(scan_of(parts, encoding(SPACE))).kspace[0]
    expected = KSPACE * np.where(centre(48, 10), 1, 0.5)[:, None]
    np.testing.assert_allclose(kspace, expected, rtol=1e-5, atol=1e-9)


def test_echoes_and_sets_are_series_with_their_echo_times():
    parts = [
        measure(KSPACE * (1 + echo + 2 * set_index), contrast=echo, set=set_index)
        for set_index in (0, 1)
        for echo in (0, 1)
    ]
    raw = scan_of(parts, encoding(SPACE), sequenceParameters={"TE": [4.5, 9]})
    found = [
        (s.label, s.frames[0].echo_time_ms, round(frames_of(s, "zero-filled").max() / TRUTH.max()))
        for s in series_of(read_scan([raw]))
    ]
    assert found == [
        ("echo 1 set 1", 4.5, 1),
        ("echo 1 set 2", 4.5, 3),
        ("echo 2 set 1", 9, 2),
        ("echo 2 set 2", 9, 4),
    ]


def test_echoes_share_one_scale_of_pixel_values():
    raw = scan_of([measure(KSPACE), measure(KSPACE / 2, contrast=1)], encoding(SPACE))
    first, second = reconstruct_scan(read_scan([raw]), Options("sense"))
    assert second.images.pixels.max() == pytest.approx(first.images.pixels.max() / 2, rel=0.01)


@pytest.mark.parametrize("width", [40, 41])
def test_a_bipolar_echo_is_flipped_back(width):
    truth = picture((48, width))
    kspace = coil_kspace(truth, 2)
    parts = [measure(kspace), measure(kspace[..., ::-1], flags=readouts.REVERSE, contrast=1)]
    for series in series_of(read_scan([scan_of(parts, encoding(space((width, 48))))])):
        np.testing.assert_array_equal(series.kspace[0], kspace)


@pytest.mark.parametrize(("vendor", "tick"), [("SIEMENS", 2.5), (None, 1)])
def test_a_cine_runs_through_its_phases_slice_by_slice(vendor, tick):
    parts = []
    for index, height in enumerate([10, 0]):
        for phase in range(3):
            parts.append(
                measure(
                    KSPACE * (1 + phase + height), placement=at(height), slice=index, phase=phase
                )
            )
            parts[-1].heads["physiology_time_stamp"][:, 0] = 100 * phase + np.arange(48)
    series = only_series(scan_of(parts, encoding(SPACE), vendor))
    assert [(f.geometry.centre[2], f.cardiac_phase, f.trigger_time_ms) for f in series.frames] == [
        (height, phase, (100 * phase + 24) * tick) for height in (0, 10) for phase in range(3)
    ]
    peaks = frames_of(series, "zero-filled").max((1, 2)) / TRUTH.max()
    np.testing.assert_allclose(peaks, [1, 2, 3, 11, 12, 13], rtol=1e-3)


@pytest.mark.parametrize("number", [23, 24, 26, 27, 28, 29, 30, 31])
def test_auxiliary_readouts_are_skipped_whatever_their_shape(number):
    stray = measure(np.full((2, 1, 7), 1e3, np.complex64), flags=flag(number))
    scan = read_scan([scan_of([stray, measure(KSPACE)], encoding(SPACE))])
    np.testing.assert_array_equal(series_of(scan)[0].kspace[0], KSPACE)
    assert "skipped" in scan.notes[0]


def slab_mask(along_y, along_z, shift):
    z, y = np.indices((20, 32)) - np.array([10, 16])[:, None, None]
    regular = (y % along_y == 0) & ((z - shift * (y // along_y)) % along_z == 0)
    return regular, np.outer(centre(20, 12), centre(32, 12))


@pytest.mark.parametrize(
    "pattern", [(1, 1, 0), (2, 1, 0), (1, 2, 0), (2, 2, 0), (2, 2, 1), (1, 3, 1)]
)
@pytest.mark.parametrize("mode", ["embedded", "separate"])
def test_a_slab_accelerated_in_both_directions(pattern, mode):
    regular, block = slab_mask(*pattern)
    parts = [measure(SLAB_KSPACE, regular | block)]
    if mode == "separate":
        parts = [measure(SLAB_KSPACE, block, flags=flag(20)), measure(SLAB_KSPACE, regular)]
    series = only_series(scan_of(parts, encoding(SLAB_SPACE, factor=pattern[:2], mode=mode)))
    assert series.is_3d
    if mode == "embedded":
        assert error(frames_of(series), SLAB) < 0.08
        return
    # The reference alone must be the slab at low resolution, cut into the same slices as the data.
    reference = replace(series.measurements, kspace=series.measurements.calibration, sampling=None)
    blurred = np.abs(stacks_from(reference, "zero-filled")[0].pixels)
    assert error(blurred, SLAB) < 0.15
    assert error(frames_of(series), SLAB) <= error(frames_of(series, "zero-filled"), SLAB) + 0.01


@pytest.mark.parametrize("elliptical", [False, True])
def test_slice_oversampling_and_interpolation(elliptical):
    kspace = coil_kspace(np.pad(SLAB, [(2, 2), (0, 0), (12, 12)]), 4)
    z, y = np.indices((24, 32))
    mask = np.hypot((z - 12) / 12, (y - 16) / 16) <= (1 if elliptical else 2)
    recon = space((24, 32, 40), (48, 64, 40))
    series = only_series(scan_of(measure(kspace, mask), encoding(space((48, 32, 24)), recon)))
    assert np.abs(frames_of(series, "zero-filled") - picture((40, 32, 24))).max() < 0.12
    assert [frame.geometry.centre[2] for frame in series.frames] == list(range(-20, 20))
    assert series.frames[0].geometry.thickness == 1


def test_a_large_series_is_assembled_on_the_disk_with_the_same_result(monkeypatch, tmp_path):
    raw = scan_of(measure(SLAB_KSPACE), encoding(SLAB_SPACE))
    expected = frames_of(only_series(raw))
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 0)
    series = only_series(raw, scratch_dir=tmp_path)
    assert not series.measurements.kspace.flags.owndata
    np.testing.assert_array_equal(frames_of(series), expected)
    assert not list(tmp_path.iterdir())


def test_lines_stay_packed_and_on_the_disk_until_the_core_asks(monkeypatch):
    masks = [lattice(48, 4, 12, shift) for shift in (0, 0, 2)]
    parts = [measure(KSPACE * (1 + n), mask, repetition=n) for n, mask in enumerate(masks)]
    raw = scan_of(parts, encoding(SPACE, repetition=3))
    scan, reads, samples = read_scan([raw]), [], raw.samples
    monkeypatch.setattr(raw, "samples", lambda rows: reads.append(len(rows)) or samples(rows))
    measurements = next(scan.acquisitions()).measurements
    np.testing.assert_array_equal(measurements.sampling.lines[:, 0], masks)
    assert reads == []
    np.testing.assert_array_equal(measurements.kspace[2, 0], 3 * KSPACE[:, masks[2]])
    assert reads == [masks[2].sum()]


def test_the_axes_are_contrast_then_time_and_slices_in_spatial_order():
    parts = [
        measure(
            KSPACE * (1 + 100 * e + 10 * t + z), placement=at(z), contrast=e, repetition=t, slice=n
        )
        for t in range(2)
        for n, z in enumerate([1, 2, 0])
        for e in range(2)
    ]
    (acquisition,) = read_scan([scan_of(parts, encoding(SPACE))]).acquisitions()
    found = acquisition.measurements
    assert (found.kspace.shape[:2], found.contrasts) == ((4, 3), 2)
    gains = [round((found.kspace[i] / KSPACE)[0, 24, 20].real) - 1 for i in np.ndindex(4, 3)]
    assert gains == [0, 1, 2, 10, 11, 12, 100, 101, 102, 110, 111, 112]


def test_echoes_that_differ_only_in_contrast_have_one_phase():
    parts = [measure(KSPACE), measure(coil_kspace(TRUTH**3 / 4, 6), contrast=1)]
    (acquisition,) = read_scan([scan_of(parts, encoding(SPACE))]).acquisitions()
    first, second = (stack.pixels[0] for stack in stacks_from(acquisition.measurements))
    assert np.abs(np.angle(first * second.conj(), deg=True)[TRUTH > 0.8]).max() < 1


def test_points_that_are_zero_in_every_channel_were_not_measured():
    series = only_series(scan_of(measure(KSPACE * (np.arange(40) >= 10)), encoding(SPACE)))
    assert (series.measurements.sampling.points == (np.arange(40) >= 10)).all()


def test_the_centre_that_siemens_readouts_name_beats_the_converter_s():
    part = measure(KSPACE, np.arange(48) >= 12, centres=(12, 0))
    part.heads["idx"]["user"][:, 5] = 12
    scan = read_scan([scan_of(part, encoding(SPACE, lines=(0, 35, 24)), "SIEMENS")])
    np.testing.assert_array_equal(series_of(scan)[0].kspace[0, :, 12:], KSPACE[:, 12:].conj())
    assert "readouts' own" in scan.notes[0]


@pytest.mark.parametrize("is_noise", [False, True])
def test_phase_correction_echoes_align_a_turbo_spin_echo_s_train(is_noise):
    errors = np.random.default_rng(0).uniform(-1, 1, (6, 2)) * [2, 0.1] * (not is_noise)
    x, parts = np.arange(40) - 20, []
    for echo, (offset, slope) in enumerate(errors):
        kspace = coil_kspace(TRUTH * np.exp(1j * (offset + slope * x)), 6)
        navigator = noisy(0 * kspace, 1, echo) if is_noise else kspace * 0.8**echo
        parts.insert(echo, measure(navigator, centre(48, 1), flags=flag(24), segment=echo))
        parts.append(measure(kspace, np.arange(48) // 8 == echo, segment=echo))
    scan = read_scan([scan_of(parts, encoding(SPACE))])
    assert error(frames_of(series_of(scan)[0])[0], TRUTH) < 0.003
    assert ("skipped" if is_noise else "aligned") in scan.notes[0]
