import numpy as np
import pytest

from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from node.pipeline import open_scan
from node.settings.delivery import Rule
from recon_core import reconstruct
from recon_core.types import MAX_CHI_SQUARE
from tests.adapters.mrd.phantoms import coil_kspace, picture
from tests.adapters.mrd.scanner import error, frames_of, only_series, scan_of, series_of
from tests.adapters.mrd.sequences import Traced, off_grid, off_grid_encoding, spiral, spokes

TRUTH = picture((32, 32))
KSPACE = coil_kspace(TRUTH, 4)
GOLDEN = spokes(111.24611797 * np.arange(48), 32)
HEADER = off_grid_encoding(32, 48)


def radial(stored=GOLDEN, header=HEADER, played=GOLDEN, vendor=None):
    return Traced(scan_of(off_grid(KSPACE, played), header, vendor), stored)


@pytest.mark.parametrize(
    ("points", "unit"),
    [(GOLDEN, 1), (spiral(8, 32), 32), (GOLDEN, 500)],
    ids=["to a half", "cycles per view", "cycles per metre"],
)
def test_a_stored_trajectory_in_any_unit(points, unit):
    raw = radial(unit * points, off_grid_encoding(32, len(points), "other"), points)
    series = only_series(raw)
    assert error(frames_of(series)[0], TRUTH) < 0.03
    assert series.frames[0].geometry.spacing == (2, 2)


def test_the_other_sign_turns_it_as_it_does_a_cartesian_image():
    image = frames_of(only_series(radial(vendor="SIEMENS")))[0]
    assert error(np.roll(image[::-1, ::-1], 1, (0, 1)), TRUTH) < 0.03


@pytest.mark.parametrize("seed", range(6))
def test_gradient_delays_come_from_the_data(seed):
    xx, yy, xy = np.random.default_rng(seed).uniform(-1, 1, 3) * [2, 2, 0.3]
    steps = GOLDEN[:, 1] - GOLDEN[:, 0]
    played = GOLDEN + (steps @ [[xx, xy], [xy, yy]])[:, None]
    scan = read_scan([radial(played=played)])
    sampling = series_of(scan)[0].measurements.sampling
    assert np.abs(sampling.points[0, 0, ..., ::-1] / sampling.shape[0] - played).max() * 64 < 0.1
    assert "gradient delays" in scan.notes[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_phase_that_follows_the_spoke_s_direction_comes_from_the_data(seed):
    xx, yy, *phase = np.random.default_rng(seed).uniform(-1, 1, 4)
    steps = GOLDEN[:, 1] - GOLDEN[:, 0]
    raw = radial(played=GOLDEN + (steps * [xx, yy])[:, None])
    for data, angle in zip(raw.data, 64 * steps @ phase, strict=True):
        data *= np.exp(1j * angle)
    assert error(frames_of(only_series(raw))[0], TRUTH) < 0.02


def test_an_object_wider_than_the_view_is_solved_for_whole():
    wide = picture((56, 56))
    raw = Traced(scan_of(off_grid(coil_kspace(wide, 4), GOLDEN), HEADER), GOLDEN)
    assert error(frames_of(only_series(raw))[0], wide[12:44, 12:44]) < 0.03


@pytest.mark.parametrize(
    ("order", "step"), [("uniform-180", 7.5), ("uniform-360", 15), ("golden", 111.24611797)]
)
def test_a_rule_gives_the_angles_of_a_scan_that_stores_none(tmp_path, order, step):
    turns = np.arange(48).reshape(2, 24) if order == "golden" else [np.arange(24)] * 2
    parts = [off_grid(KSPACE, spokes(step * turns[n], 32), repetition=n) for n in (0, 1)]
    path = scan_of(parts, off_grid_encoding(32, 24)).save(tmp_path / "scan.h5")
    with pytest.raises(RefusedError, match="`spokes` in a rule"):
        open_scan(path)
    (series,) = series_of(open_scan(path, rules=[Rule(spokes=order)]))
    assert error(frames_of(series), np.stack([TRUTH] * 2)) < 0.05


@pytest.mark.parametrize(
    "name", ["radial_flash_16ch", "spiral_acr_grid_20ch", "stack_of_stars_derived_1ch"]
)
def test_a_good_measured_scan_fits_well(data_dir, name):
    (acquisition,) = open_scan(data_dir / "protocols" / f"{name}.h5").acquisitions()
    assert reconstruct(acquisition.measurements, "sense").chi_square.max() < MAX_CHI_SQUARE / 2


def stack_of_stars():
    slab = picture((8, 32, 32))
    parts = [off_grid(plane, GOLDEN) for plane in coil_kspace(slab, 4).swapaxes(0, 1)]
    for partition, part in enumerate(parts):
        part.heads["idx"]["kspace_encode_step_2"] = partition
    scan = scan_of(parts, off_grid_encoding(32, 48, depth=8))
    return Traced(scan, np.tile(GOLDEN, (8, 1, 1))), slab


def test_a_stack_of_stars():
    raw, slab = stack_of_stars()
    series = only_series(raw)
    assert series.is_3d and error(frames_of(series), slab) < 0.04


def test_a_third_column_of_weights_is_ignored_and_one_of_kz_is_refused():
    weights = np.linalg.norm(GOLDEN, axis=2, keepdims=True)
    assert read_scan([radial(np.concatenate([GOLDEN, weights], 2))]).slice_count == 1
    with pytest.raises(RefusedError, match="leave their plane"):
        read_scan([radial(np.concatenate([GOLDEN, GOLDEN[..., :1]], 2))])


@pytest.mark.parametrize("share", [0.1, 0.5, 0.98])
def test_a_stopped_scan_is_incomplete(share):
    for raw in (radial(), stack_of_stars()[0]):
        with pytest.raises(IncompleteError):
            read_scan([raw.take(np.arange(int(share * len(raw.heads))))])


@pytest.mark.parametrize(
    ("stored", "change", "cause"),
    [
        (GOLDEN * 6, {}, "fits no unit"),
        (GOLDEN * [1, np.nan], {}, "NaN"),
        (GOLDEN * 0.9 + 0.2 * GOLDEN[:, -1:, ::-1] * [1, -1] * 2, {}, "PROPELLER"),
        (GOLDEN, {"parallelImaging": {"multiband": {"multiband_factor": 2}}}, "multi-slice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(stored, change, cause):
    with pytest.raises(RefusedError, match=cause):
        read_scan([radial(stored, HEADER | change)])
