"""Empty readouts, RF spikes and dead channels."""

import numpy as np
import pytest

from adapters.mrd.compose import compose
from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, noisy, picture
from tests.adapters.mrd.scanner import (
    at,
    encoding,
    error,
    flag,
    frames_of,
    measure,
    scan_of,
    series_of,
    space,
)

TRUTH = picture((64, 48))
KSPACE = noisy(coil_kspace(TRUTH, 8), 0.01)
SPACE = space((48, 64))


def test_readouts_of_zeros_are_skipped_lines():
    slab = picture((20, 32, 24))
    mask = np.outer(lattice(20, 2), lattice(32, 2)) | np.outer(centre(20, 12), centre(32, 12))
    part = measure(coil_kspace(slab, 8) * mask[..., None])
    scan = read_scan([scan_of(part, encoding(space((24, 32, 20)), factor=(2, 2)))])
    assert "42% of lines" in scan.contents[0]
    assert error(frames_of(series_of(scan)[0]), slab) < 0.08


@pytest.mark.parametrize("lines", [1, 40, 60])
def test_a_stopped_scan_that_was_filled_up_with_zeros(lines):
    part = measure(KSPACE * (np.arange(64) < lines)[:, None])
    with pytest.raises(IncompleteError):
        read_scan([scan_of(part, encoding(SPACE))])


def test_nothing_but_zeros():
    with pytest.raises(RefusedError, match="only zeros"):
        read_scan([scan_of(measure(0 * KSPACE), encoding(SPACE))])


@pytest.mark.parametrize("seed", range(12))
def test_a_spike_is_removed_from_any_slice_and_noted(seed):
    random = np.random.default_rng(seed)
    mask = lattice(64, 1 + seed % 2, 16)
    clean = np.stack([KSPACE] * 3) * mask[:, None]
    index, line = seed % 3, random.choice(np.flatnonzero(mask & ~centre(64, 16)))
    sample, width = random.integers(46), random.integers(1, 4)
    spiked = clean.copy()
    burst = np.abs(KSPACE).max() * random.uniform(0.2, 20) * np.exp(1j * random.uniform(0, 7, 8))
    spiked[index, :, line, sample : sample + width] += burst[:, None]
    scans = [read_scan([compose(kspace)]) for kspace in (clean, spiked)]
    assert scans[0].notes == ()
    assert scans[1].notes == (f"RF spikes were removed from 1 readout, in slice {index + 1}",)
    expected, found = (frames_of(series_of(scan)[0]) for scan in scans)
    assert error(found, expected) < 0.003


def test_a_spike_in_a_slab():
    slab = picture((16, 32, 24))
    kspace = noisy(coil_kspace(slab, 4), 0.001)
    kspace[:, 2, 25, 7] += 30
    scan = read_scan([scan_of(measure(kspace), encoding(space((24, 32, 16))))])
    assert error(frames_of(series_of(scan)[0], "zero-filled"), slab) < 0.01


@pytest.mark.parametrize("shift", [0, 3])
def test_the_peaks_of_a_grid_phantom_are_no_spikes(shift):
    y, x = np.indices((64, 48))
    grid = 1 + np.cos(2 * np.pi * y / 4) * np.cos(2 * np.pi * x / 4)
    kspace = np.roll(noisy(coil_kspace(grid, 1), 0.01), (shift, shift), (1, 2))
    assert read_scan([compose(kspace[None])]).notes == ()


def test_measured_scans_have_no_spikes_and_no_dead_channels(data_dir):
    for path in (data_dir / "kspace").glob("*.npz"):
        kspace = np.load(path)["kspace"]
        size = kspace.shape[1]
        masks = [lattice(size, 1), np.arange(size) >= size // 4]
        masks += [lattice(size, step, 24) for step in (2, 4) if len(kspace) > 1]
        for mask in masks:
            scan = read_scan([compose((kspace * mask[:, None])[None])])
            assert not [note for note in scan.notes if "spike" in note], path.name
            assert scan.dead_channels == (), path.name


@pytest.mark.parametrize("noise", [0, 0.01])
def test_dead_channels_are_named(noise):
    kspace = KSPACE.copy()
    kspace[[2, 5]] = noisy(0 * kspace[:2], noise, seed=1)
    parts = [measure(kspace, placement=at(n), slice=n) for n in range(2)]
    labels = {"coilLabel": [{"coilName": f"Head:1:H{n}"} for n in range(8)]}
    scan = read_scan([scan_of(parts, encoding(SPACE), acquisitionSystemInformation=labels)])
    assert scan.dead_channels == ("Head:1:H2", "Head:1:H5")
    assert scan.notes == ("2 of 8 channels carry no signal: Head:1:H2, Head:1:H5",)
    assert read_scan([scan_of(parts, encoding(SPACE))]).dead_channels == ("channel 3", "channel 6")


def test_a_channel_that_sees_only_some_slices_is_alive():
    far = KSPACE.copy()
    far[2] = noisy(0 * far[2], 0.01)
    assert read_scan([compose(np.stack([far, far, KSPACE]))]).dead_channels == ()


@pytest.mark.parametrize("step", [1, 3, 4])
@pytest.mark.parametrize("filled", [False, True])
def test_the_centre_of_k_space_is_no_spike(step, filled):
    kspace = noisy(coil_kspace(np.ones_like(TRUTH) if filled else TRUTH, 2), 0.01)
    parts = [measure(kspace, centre(64, 16), flags=flag(20)), measure(kspace, lattice(64, step))]
    header = encoding(SPACE, factor=(step, 1), mode="separate")
    assert read_scan([scan_of(parts, header)]).notes == ()
