import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from adapters.dicom.series import write_series
from adapters.mrd.reader import read_scan
from adapters.scan import Conventions
from node.pipeline import reconstruct_scan
from recon_core.types import Options
from tests.adapters.mrd.phantoms import coil_kspace, picture
from tests.adapters.mrd.scanner import (
    at,
    encoding,
    frames_of,
    measure,
    only_series,
    scan_of,
    series_of,
    space,
)

KSPACE = coil_kspace(picture((16, 16)), 2)


def dot_kspace(offsets, sizes, fovs, sign):
    """The signal equation for a dot at `offsets` (x, y, z in mm) from the centre."""
    waves = [
        np.exp(-2j * np.pi * sign * (np.arange(size) - size // 2) * offset / fov)
        for offset, size, fov in zip(offsets, sizes, fovs, strict=True)
    ]
    return np.einsum("x,y,z->zyx", *waves)[None].astype(np.complex64)


def brightest_point(files):
    """In patient coordinates, from what the DICOM files alone say."""
    image = max(files, key=lambda file: file.pixel_array.max())
    row, column = np.unravel_index(image.pixel_array.argmax(), image.pixel_array.shape)
    along_row, down_column = np.reshape(image.ImageOrientationPatient, (2, 3))
    row_mm, column_mm = image.PixelSpacing
    return image.ImagePositionPatient + column * column_mm * along_row + row * row_mm * down_column


@pytest.mark.parametrize("seed", range(60))
def test_a_dot_lands_within_half_a_pixel_of_its_true_place(seed, tmp_path):
    random = np.random.default_rng(seed)
    is_3d, sign = seed % 3 == 0, random.choice([1, -1])
    axes = Rotation.random(rng=random).as_matrix() * [[1], [1], [random.choice([1, -1])]]
    middle = random.uniform(-100, 100, 3)
    pixels = np.array([*random.integers(17, 33, 2), random.integers(8, 12) if is_3d else 1])
    spacing = random.uniform(0.5, 3, 3)
    spanned = pixels + np.array(
        [random.choice([0, pixels[0]]), *random.integers(0, 5, 2) * [1, is_3d]]
    )
    sizes = spanned - random.integers(0, 4, 3) * [1, 1, is_3d / 2]
    sizes = sizes.astype(int)
    offsets = random.uniform(-0.35, 0.35, 3) * pixels * spacing * [1, 1, is_3d]
    kspace = dot_kspace(offsets, sizes, spanned * spacing, sign)

    count = random.integers(1, 3 if is_3d else 6)
    heights = random.permutation(count) * spacing[2] * pixels[2] * random.choice([1, -1])
    lit = random.integers(count)
    placements = [np.vstack([middle + height * axes[2], axes]) for height in heights]
    parts = [
        measure(kspace * (1 if index == lit else 0.01), placement=placements[index], slice=index)
        for index in random.permutation(count)
    ]
    header = encoding(space(sizes, list(spanned * spacing)), space(pixels, list(pixels * spacing)))
    scan = read_scan([scan_of(parts, header, "Siemens Healthineers" if sign < 0 else "Other")])
    (done,) = reconstruct_scan(scan, Options("zero-filled"), companion=False)
    write_series(done.images, scan.identity, tmp_path, source="test")

    files = [pydicom.dcmread(path) for path in sorted(tmp_path.glob("*.dcm"))]
    miss = axes @ (brightest_point(files) - placements[lit][0] - offsets @ axes)
    assert (np.abs(miss) <= spacing * [0.5, 0.5, 0.5 * is_3d] + 0.01).all()
    along_row, down_column = np.reshape(files[0].ImageOrientationPatient, (2, 3))
    normal = np.cross(along_row, down_column)
    left, back, feet = np.diag([1, 1, -1])
    across, down = [(back, feet), (left, feet), (left, back)][np.abs(normal).argmax()]
    assert along_row @ across > 0 and down_column @ down > 0
    phase = {"ROW": along_row, "COL": down_column}[files[0].InPlanePhaseEncodingDirection]
    assert abs(phase @ axes[1]) == pytest.approx(1, abs=1e-4)
    assert (np.diff([normal @ file.ImagePositionPatient for file in files]) > 0).all()
    assert len(files) == count * pixels[2]


def test_the_other_sign_turns_the_image_by_180_degrees():
    raw = scan_of(measure(KSPACE), encoding(space((16, 16))))
    usual, turned = (
        frames_of(only_series(raw, conventions=lambda _, sign=sign: Conventions(sign)))[0]
        for sign in (1, -1)
    )
    np.testing.assert_allclose(turned[1:, 1:], usual[:0:-1, :0:-1], atol=0.01)


def test_a_localiser_keeps_each_stack_together():
    sagittal = [np.array([[x, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]) for x in (7, -7)]
    placements = [at(5), sagittal[0], at(-5), sagittal[1]]
    parts = [
        measure(KSPACE, placement=placement, slice=index)
        for index, placement in enumerate(placements)
    ]
    frames = only_series(scan_of(parts, encoding(space((16, 16))))).frames
    assert [f.geometry.centre for f in frames] == [(0, 0, -5), (0, 0, 5), (-7, 0, 0), (7, 0, 0)]


@pytest.mark.parametrize(
    "placement", [np.zeros((4, 3)), np.ones((4, 3)), np.full((4, 3), np.nan), at(0)[[0, 1, 1, 3]]]
)
def test_unusable_directions_are_never_presented_as_real(placement):
    scan = read_scan([scan_of(measure(KSPACE, placement=placement), encoding(space((16, 16))))])
    assert not scan.has_orientation
    assert "direction vectors" in scan.notes[0]


@pytest.mark.parametrize("fov", [(0, 0), (0.23, 0.23)])
def test_a_missing_field_of_view_or_one_in_metres_is_never_presented_as_real(fov):
    scan = read_scan([scan_of(measure(KSPACE), encoding(space((16, 16), fov)))])
    assert not scan.has_orientation
    assert frames_of(series_of(scan)[0]).shape == (1, 16, 16)
