from functools import cache
from pathlib import Path

import gradunwarp
import nibabel
import numpy as np
import pytest
from gradunwarp.core import coeffs, unwarp_resample
from gradunwarp.core.utils import CoordsVector
from scipy.spatial.transform import Rotation

from adapters.gradients import read_gradient_coil
from recon_core.finishing.distortion import PATIENT_POSITIONS, unwarp
from recon_core.finishing.volumes import VoxelGrid, volumes_of
from recon_core.types import Frame, Geometry, ImageStack, SetupError
from tests.gradients import GRADIENT_FILE

# Where the patient's left, back and head point, along gradunwarp's axes: to the right as seen from
# the table's foot, up, and out of the bore.
LEFT_BACK_HEAD = {
    "HFS": [(1, 0, 0), (0, -1, 0), (0, 0, -1)],
    "HFP": [(-1, 0, 0), (0, 1, 0), (0, 0, -1)],
    "HFDR": [(0, 1, 0), (1, 0, 0), (0, 0, -1)],
    "HFDL": [(0, -1, 0), (-1, 0, 0), (0, 0, -1)],
    "FFS": [(-1, 0, 0), (0, -1, 0), (0, 0, 1)],
    "FFP": [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
    "FFDR": [(0, 1, 0), (-1, 0, 0), (0, 0, 1)],
    "FFDL": [(0, -1, 0), (1, 0, 0), (0, 0, 1)],
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gradients") / "coeff.grad"
    path.write_text(GRADIENT_FILE)
    return path


@cache
def their_coefficients(file):
    return coeffs.get_coefficients("siemens", str(file))


def their_displacement(file, points, position="HFS"):
    axes = np.array(LEFT_BACK_HEAD[position])
    magnet = CoordsVector(*np.moveaxis(points @ axes, -1, 0))
    shift, _ = unwarp_resample.eval_spherical_harmonics(their_coefficients(file), "siemens", magnet)
    return np.stack(shift, -1) @ axes.T


def oblique(count, seed, centre=(40, -40, 90)):
    read, phase, normal = map(tuple, Rotation.random(rng=seed).as_matrix())
    centres = centre + 4 * (np.arange(count) - count // 2)[:, None] * normal
    return [Geometry(tuple(at), read, phase, (4, 3.5), 4) for at in centres]


def stack_of(pixels, planes, kind="magnitude"):
    return ImageStack(pixels.astype(np.float32), tuple(map(Frame, planes)), kind=kind)


def beads(shape, indices):
    """Gaussian beads about the given voxel indices."""
    image = np.zeros(shape)
    for centre in indices:
        profiles = [
            np.exp(-((np.arange(n) - at) ** 2) / 3) for n, at in zip(shape, centre, strict=True)
        ]
        image += np.einsum(*[x for axis, p in enumerate(profiles) for x in (p, [axis])])
    return image


def centroid(image, near):
    box = tuple(slice(at - 4, at + 5) for at in near)
    return np.array([np.average(axis[box], weights=image[box]) for axis in np.indices(image.shape)])


def test_the_field_is_gradunwarps_for_its_own_file():
    theirs = Path(gradunwarp.__file__).parent / "core/tests/data/gradunwarp_coeffs.grad"
    points = np.random.default_rng(0).uniform(-200, 200, (500, 3))
    expected = their_displacement(theirs, points)
    found = read_gradient_coil(theirs).displacement(points * [1, -1, -1]) * [1, -1, -1]
    assert np.abs(expected).max() > 10
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("is_3d", [False, True])
@pytest.mark.parametrize("position", LEFT_BACK_HEAD)
def test_a_grids_points_come_back_to_their_places(file, position, is_3d):
    assert set(LEFT_BACK_HEAD) == PATIENT_POSITIONS
    shape = (40, 72, 81) if is_3d else (72, 81)
    planes = oblique(40 if is_3d else 1, seed=list(LEFT_BACK_HEAD).index(position))
    grid = VoxelGrid.of(planes, shape)
    lattice = [np.arange(12, size - 11, 15) for size in shape]
    points = grid.positions(lattice).reshape(-1, 3)
    true, seen = (
        grid.indices(points),
        grid.indices(points + their_displacement(file, points, position)),
    )
    warped = stack_of(beads(shape, seen).reshape(-1, 72, 81), planes)
    [corrected] = unwarp([warped], read_gradient_coil(file), position, is_3d)
    image = corrected.pixels.reshape(shape)
    found = np.array([centroid(image, near) for near in true.round().astype(int)])
    assert np.linalg.norm(seen - true, axis=1).max() > 1
    assert np.linalg.norm(found - true, axis=1).max() < 0.1
    assert image.sum() == pytest.approx(warped.pixels.sum(), rel=0.01)
    assert corrected.terms == ("DIS3D" if is_3d else "DIS2D",)


@pytest.mark.parametrize("position", ["HFS", "FFDR"])
def test_a_volume_comes_out_as_from_gradunwarp(file, position, tmp_path, monkeypatch):
    shape, planes = (24, 40, 44), oblique(24, seed=1, centre=(60, -50, 90))
    grid = VoxelGrid.of(planes, shape)
    volume = 2 + np.sin(grid.positions(list(map(np.arange, shape))) / 9).prod(-1)
    affine = np.eye(4)
    to_ras = np.array(LEFT_BACK_HEAD[position]) * [-1, 1, -1]  # of a patient head first and supine
    affine[:3] = (np.vstack([grid.steps, grid.origin]) @ to_ras).T
    monkeypatch.chdir(tmp_path)
    nibabel.save(nibabel.Nifti1Image(volume, affine), "in.nii")
    theirs = unwarp_resample.Unwarper(volume, affine, "siemens", their_coefficients(file), "in.nii")
    theirs.order, theirs.nojac, theirs.numpoints = 3, True, 2
    # Its lookup grid is off by a part in `numpoints`, so it is given the exact field in its place.
    nodes = np.linspace(-300, 300, 41)
    exact, _ = unwarp_resample.eval_spherical_harmonics(
        theirs.coeffs, "siemens", CoordsVector(*np.meshgrid(nodes, nodes, nodes, indexing="ij"))
    )
    theirs.eval_spharm_grid = lambda *_: (
        exact,
        nibabel.affines.from_matvec(np.eye(3) / 15, [20] * 3),
    )
    theirs.run()
    [ours] = unwarp([stack_of(volume, planes, "adc")], read_gradient_coil(file), position, True)
    inside = (slice(4, -4),) * 3
    assert np.abs(theirs.out - volume)[inside].max() > 0.3
    np.testing.assert_allclose(ours.pixels[inside], theirs.out[inside], atol=0.01)


def test_each_moment_of_a_slab_is_its_own_volume_and_gaps_are_not_bridged(file):
    planes, coil = oblique(6, seed=2), read_gradient_coil(file)
    pixels = np.random.default_rng(0).random((6, 16, 16))
    cine = stack_of(np.stack([pixels, 2 * pixels], 1).reshape(-1, 16, 16), np.repeat(planes, 2))
    assert volumes_of([frame.geometry for frame in cine.frames]) == [
        list(range(start, 12, 2)) for start in (0, 1)
    ]
    [corrected] = unwarp([cine], coil, "HFS", True)
    np.testing.assert_allclose(corrected.pixels[1::2], 2 * corrected.pixels[::2], atol=1e-5)
    apart = stack_of(pixels, oblique(12, seed=2)[::2])
    assert unwarp([apart], coil, "HFS", True)[0].terms == ("DIS2D",)


def test_a_phase_is_moved_without_inventing_angles(file):
    angles = np.random.default_rng(0).choice([-3, 3], (1, 64, 64))
    stack = stack_of(angles, oblique(1, seed=0), "phase")
    [corrected] = unwarp([stack], read_gradient_coil(file), "HFS", False)
    assert {-3, 3} <= set(corrected.pixels.flat) <= {-3, 0, 3}
    assert (corrected.pixels != angles).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("  ", "\t").replace("( ", "("),
        lambda text: text.replace("-0.0800", "-8.0E-02").replace(" 0.0200", " +.02"),
        lambda text: text + "# 9 A( 3, 0) 1.0 z\n\n",
    ],
)
def test_the_file_may_be_saved_or_typed_in_other_ways(file, tmp_path, change):
    (tmp_path / "other").write_text(change(GRADIENT_FILE), newline="")
    other, clean = map(read_gradient_coil, (tmp_path / "other", file))
    assert (other.radius_mm, other.harmonics) == (250, clean.harmonics)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("-0.0800", "-0,0800"), "line 6 .* is no term"),
        (lambda text: text.replace("A( 3, 0)", "A( 3, 4)"), "line 6 .* is no term"),
        (lambda text: text + text, "repeats a term"),
        (lambda text: text.replace("0.25 m", "250 m"), "0.25 m = R0"),
        (lambda text: text[: text.index("201")], "no term for y"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, change, words):
    (tmp_path / "faulty").write_text(change(GRADIENT_FILE))
    with pytest.raises(SetupError, match=words):
        read_gradient_coil(tmp_path / "faulty")
