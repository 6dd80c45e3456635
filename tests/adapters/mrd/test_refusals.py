import numpy as np
import pytest

from adapters.mrd import readouts
from adapters.mrd.compose import compose
from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import at, encoding, flag, measure, scan_of, space

KSPACE = coil_kspace(picture((64, 32)), 4)
SPACE = space((32, 64))


def refusal(raw, kind=RefusedError):
    with pytest.raises(kind) as caught:
        read_scan([raw])
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "sections", "cause"),
    [
        ({"trajectory": "epi"}, {}, "EPI"),
        ({"trajectory": "radial"}, {}, "trajectory cannot be known"),
        ({"trajectory": "spiral"}, {}, "trajectory cannot be known"),
        ({"trajectory": "propellor"}, {}, "PROPELLER"),
        ({"trajectoryDescription": {"identifier": "ConventionalEPI"}}, {}, "EPI"),
        ({}, {"sequenceParameters": {"sequence_type": "EPI"}}, "EPI"),
        ({}, {"sequenceParameters": {"sequence_type": "ChemicalShiftImaging"}}, "spectroscopy"),
        ({"parallelImaging": {"multiband": {"multiband_factor": 2}}}, {}, "multi-slice"),
        (
            {},
            {"userParameters": {"userParameterLong": {"name": "MultiBandFactor", "value": 3}}},
            "multi-slice",
        ),
    ],
)
def test_what_the_header_describes(change, sections, cause):
    assert cause in refusal(scan_of(measure(KSPACE), encoding(SPACE) | change, **sections))


@pytest.mark.parametrize("echo_at", [0, 16])
def test_spokes_and_spirals_under_a_flawless_cartesian_header(echo_at):
    spokes = np.repeat(np.roll(KSPACE[:, 32:33], echo_at - 16, 2), 64, 1)
    assert "not Cartesian" in refusal(scan_of(measure(spokes), encoding(SPACE)))


def test_a_spectroscopic_image_is_told_by_its_readouts():
    decay = np.ones((1, 16, 1), np.complex64) * np.exp(-np.arange(512) / 200)
    assert "spectroscopy" in refusal(scan_of(measure(decay), encoding(space((16, 16)))))


def test_echoes_that_no_counter_tells_apart():
    assert "repeat a line" in refusal(scan_of([measure(KSPACE)] * 2, encoding(SPACE)))


def test_slices_that_only_their_positions_tell_apart():
    parts = [measure(KSPACE, placement=at(10 * n), average=n) for n in range(2)]
    assert "differ in position" in refusal(scan_of(parts, encoding(SPACE)))


def test_k_space_that_is_not_centred():
    assert "peaks at line" in refusal(scan_of(measure(np.roll(KSPACE, 32, 1)), encoding(SPACE)))


def test_acceleration_without_calibration():
    raw = scan_of(measure(KSPACE, lattice(64, 2)), encoding(SPACE, factor=(2, 1)))
    assert "no calibration" in refusal(raw)


def test_multi_slice_excitation_that_only_its_reference_scan_betrays():
    parts = [measure(KSPACE, centre(64, 16), flags=flag(20), slice=n) for n in (0, 1)]
    assert "multi-slice" in refusal(scan_of([*parts, measure(KSPACE)], encoding(SPACE)))


def test_one_coil_cannot_unfold():
    raw = scan_of(measure(KSPACE[:1], lattice(64, 2, 12)), encoding(SPACE, factor=(2, 1)))
    assert "one coil" in refusal(raw)


def test_nan():
    kspace = KSPACE.copy()
    kspace[0, 3, 3] = np.nan
    assert "NaN" in refusal(scan_of(measure(kspace), encoding(SPACE)))


ORDERS = {
    "linear": lambda lines: np.arange(len(lines)),
    "descending": lambda lines: np.arange(len(lines))[::-1],
    "centric": lambda lines: np.argsort(np.abs(lines - 31.75)),
    "echo trains": lambda lines: np.argsort(np.arange(len(lines)) % 16, kind="stable"),
    "even, then odd": lambda lines: np.argsort(np.arange(len(lines)) % 2, kind="stable"),
    "random": lambda lines: np.random.default_rng(1).permutation(len(lines)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("factor", [None, 1, 2, 3])
def test_a_scan_stopped_after_any_readout_never_passes(order, factor):
    step = factor or 1
    flags = centre(64, 16) * flag(21) * (step > 1)
    part = measure(KSPACE, lattice(64, step, 16), flags=flags)
    whole = scan_of(part, encoding(SPACE, factor=factor and (factor, 1)))
    rows = ORDERS[order](whole.heads["idx"][readouts.LINE])
    assert read_scan([whole.take(rows)]).slice_count == 1
    for count in range(len(rows)):
        lost = np.setdiff1d(np.arange(len(rows)), rows[:count])
        lines = whole.heads["idx"][readouts.LINE][lost]
        # Only the outermost calibration lines can go unnoticed, and the image needs none of them.
        if lattice(64, step)[lines].any():
            refusal(whole.take(rows[:count]))


@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
@pytest.mark.parametrize("factor", [(1, 1), (2, 2)])
def test_a_stopped_slab(share, factor):
    kspace = coil_kspace(picture((16, 24, 8)), 4)
    mask = np.outer(lattice(16, factor[1]), lattice(24, factor[0]))
    mask |= np.outer(centre(16, 8), centre(24, 8))
    raw = scan_of(measure(kspace, mask), encoding(space((8, 24, 16)), factor=factor))
    refusal(raw.take(np.arange(int(share * len(raw.heads)))), IncompleteError)


def test_a_slab_stopped_in_its_first_partition_is_no_slice():
    raw = scan_of(measure(KSPACE), encoding(space((32, 64, 16))))
    refusal(raw)


def random_lines(seed, count=16):
    weights = np.exp(-(((np.arange(64) - 32) / 24) ** 2)) * ~centre(64, 8)
    chosen = np.random.default_rng(seed).choice(64, count - 8, False, weights / weights.sum())
    return centre(64, 8) | np.isin(np.arange(64), chosen)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_pattern_passes_whole_and_not_when_stopped(seed):
    raw = compose((KSPACE * random_lines(seed)[:, None])[None])
    assert read_scan([raw]).slice_count == 1
    refusal(raw.take(np.arange(15)), IncompleteError)
    unflagged = scan_of(measure(KSPACE, random_lines(seed)), encoding(SPACE, factor=(4, 1)))
    assert read_scan([unflagged]).slice_count == 1
    refusal(unflagged.take(np.arange(13)), IncompleteError)


def test_a_pattern_built_around_its_centre_needs_no_stated_acceleration():
    assert read_scan([scan_of(measure(KSPACE, lattice(64, 3, 16)), encoding(SPACE))]).slice_count


def test_a_last_flag_does_not_excuse_missing_lines():
    part = measure(KSPACE, np.arange(64) < 48)
    part.heads["flags"][-1] = readouts.LAST_IN_MEASUREMENT
    refusal(scan_of(part, encoding(SPACE, factor=(1, 1))), IncompleteError)


def test_missing_slices_are_named():
    parts = [measure(KSPACE, placement=at(n), slice=n) for n in (0, 2)]
    cause = refusal(scan_of(parts, encoding(SPACE, slice=4)), IncompleteError)
    assert "2 of 4 slices are missing (numbers 1, 3," in cause


def test_whole_repetitions_of_a_stopped_dynamic_scan_are_kept_and_half_ones_are_not():
    parts = [measure(KSPACE, placement=at(n % 2), slice=n % 2, repetition=n // 2) for n in range(4)]
    header = encoding(SPACE, slice=2, repetition=5)
    assert read_scan([scan_of(parts, header)]).notes == (
        "the header plans 5 repetitions; the data has 2",
    )
    assert "repetition 1" in refusal(scan_of(parts[:3], header), IncompleteError)


@pytest.mark.parametrize("kept", [slice(16, 64), slice(0, 48), slice(8, 64)])
@pytest.mark.parametrize("step", [1, 2])
def test_partial_fourier_from_the_centre_out_is_whole_unless_it_was_stopped(kept, step):
    mask = np.isin(np.arange(64), range(64)[kept]) & lattice(64, step, 16)
    whole = scan_of(measure(KSPACE, mask), encoding(SPACE, factor=(step, 1)))
    rows = ORDERS["centric"](whole.heads["idx"][readouts.LINE])
    assert "partial Fourier" in read_scan([whole.take(rows)]).notes[0]
    for count in range(1, len(rows)):
        refusal(whole.take(rows[:count]))
