from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from adapters.mrd import reader
from adapters.mrd.noise import NoiseStore
from adapters.mrd.prescan import PrescanStore
from adapters.mrd.vendors import vendor_of
from recon_core.finishing.shading import correct_by_n4, correct_by_prescan
from recon_core.finishing.volumes import VoxelGrid
from tests.adapters.mrd import prescans
from tests.adapters.mrd.prescans import CENTRE, ball, slices
from tests.adapters.mrd.scanner import stacks_from

read_scan = partial(
    reader.read_scan,
    conventions=lambda scanner: replace(vendor_of(scanner).conventions, use_prescan=True),
)
prescan = cache(prescans.prescan)
AXES = Rotation.from_euler("xy", (25, 15), degrees=True).as_matrix()
OBLIQUE = [np.vstack([CENTRE + 5 + height * AXES[2], AXES]) for height in (-50, -25, 0, 25, 50)]


def magnitudes(scan, method="zero-filled"):
    [acquisition] = scan.acquisitions()
    [stack] = stacks_from(acquisition.measurements, method)
    return replace(stack, pixels=np.abs(stack.pixels), kind="magnitude")


def shading(stack):
    """(max − min) / (max + min) over all slices, up to 10 mm from the ball's surface."""
    grids = [VoxelGrid.of([frame.geometry], (64, 64)) for frame in stack.frames]
    inside = [ball(grid.positions([np.arange(64)] * 2), margin_mm=10) for grid in grids]
    values = stack.pixels[np.array(inside)]
    return np.ptp(values) / (values.max() + values.min())


@pytest.mark.parametrize(
    ("vendor", "dependencies", "method"),
    [
        ("Siemens", ("SenMap", "Noise"), "sense"),
        (None, ("SenMap", "Noise"), "sense"),
        ("Siemens", ("SenMap", "Noise"), "zero-filled"),
        ("Siemens", ("SenMap",), "sense"),
    ],
)
def test_a_prescan_leaves_under_five_percent_of_shading(tmp_path, vendor, dependencies, method):
    def stores():
        return {"store": NoiseStore(tmp_path), "prescans": PrescanStore(tmp_path / "prescans")}

    assert not list(read_scan([prescan(vendor)], **stores()).acquisitions())
    scan = read_scan([slices(OBLIQUE, vendor, dependencies)], **stores())
    stack = magnitudes(scan, method)
    [corrected] = correct_by_prescan([stack], scan.prescan, method)
    assert shading(stack) > 0.5
    assert shading(corrected) < 0.05
    assert corrected.terms == ("NORM",)


def test_an_elliptical_prescan_without_flags_in_the_same_file_serves():
    disc = np.hypot(*np.mgrid[-16:16, -16:16]) <= 16
    scan = read_scan([prescans.prescan(flags=0, mask=disc), slices(OBLIQUE)])
    assert shading(correct_by_prescan([magnitudes(scan)], scan.prescan, "zero-filled")[0]) < 0.05


def moved(raw):
    raw.heads["patient_table_position"][:, 2] = 40_000
    return raw


def fewer_channels(raw):
    raw.heads["active_channels"], raw.data = 5, [readout[:5] for readout in raw.data]
    return raw


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (moved, "table has moved"),
        (fewer_channels, "other channels"),
        (lambda _: slices(OBLIQUE[:1], dependencies=()), "names none"),
    ],
)
def test_a_prescan_that_does_not_fit_is_not_used(change, words):
    scan = read_scan([prescan(), change(slices(OBLIQUE[:1]))])
    assert scan.prescan is None
    assert words in " ".join(scan.notes)


def test_a_prescan_that_stopped_early_still_gives_its_noise():
    stores = {"store": NoiseStore(), "prescans": PrescanStore()}
    notes = read_scan([prescans.prescan(mask=np.arange(32) < 15)], **stores).notes
    assert "the coil prescan cannot be used: too few of its lines were measured" in notes
    scan = read_scan([slices(OBLIQUE[:1])], **stores)
    assert scan.noise_source == "measurement adjust"
    assert scan.prescan is None


@pytest.mark.parametrize("placements", [OBLIQUE, OBLIQUE[2:3]], ids=["stack", "slice"])
def test_n4_lessens_the_shading_with_one_gain_for_all_echoes(placements):
    first = magnitudes(read_scan([slices(placements)]))
    second, phase = replace(first, pixels=first.pixels / 2), replace(first, kind="phase")
    corrected = correct_by_n4([first, second, phase])
    assert shading(corrected[0]) < shading(first) / 2
    np.testing.assert_allclose(corrected[1].pixels, corrected[0].pixels / 2, rtol=1e-5)
    assert corrected[2] is phase


def test_n4_leaves_an_empty_image_as_it_is():
    empty = magnitudes(read_scan([slices(OBLIQUE[:1])]))
    empty.pixels[...] = 0
    assert not correct_by_n4([empty])[0].pixels.any()
