"""Position, order and orientation, as readers that share no code with the writer see them."""

import io
import subprocess
from dataclasses import replace
from datetime import time

import matplotlib.image
import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from adapters.dicom.geometry import first_pixel
from adapters.dicom.series import write_series
from adapters.pacs.peer import Peer
from adapters.pacs.store import store
from adapters.scan import Protocol
from recon_core.types import Frame, Geometry
from tests.images import AXIAL, PATIENT, make_images
from tests.peers import HOST, Orthanc
from tests.programs import require


def test_the_corner_of_an_oblique_non_square_slice():
    plane = Geometry((10, -20, 30), (0.8, 0.6, 0), (-0.6, 0.8, 0), (1.25, 1), 5)
    np.testing.assert_allclose(first_pixel(plane, 160, 256), (-32.4, -176.8, 30))


def read_nifti(path):
    """The voxels [k, j, i], and the map from (i, j, k, 1) to LPS millimetres."""
    data = path.read_bytes()
    shape = np.frombuffer(data, "<i2", 3, 42)[::-1]
    to_ras = np.frombuffer(data, "<f4", 12, 280).reshape(3, 4)
    return np.frombuffer(data, "<i2", offset=352).reshape(shape), to_ras * [[-1], [-1], [1]]


@pytest.mark.parametrize("seed", range(6))
def test_dcm2niix_finds_a_dot_in_its_true_place(tmp_path, seed):
    rng = np.random.default_rng(seed)
    read, phase, normal = Rotation.random(random_state=seed).as_matrix()
    shape = rng.integers([3, 9, 9], [7, 30, 30])
    centre, spacing, step = rng.uniform(-90, 90, 3), rng.uniform(0.5, 2, 2), 4 * (-1) ** seed
    centres = [centre + index * step * normal for index in range(shape[0])]
    frames = [
        Frame(Geometry(tuple(at), tuple(read), tuple(phase), tuple(spacing), 3)) for at in centres
    ]
    magnitudes = np.zeros(shape, np.float32)
    index, row, column = dot = tuple(rng.integers(shape))
    magnitudes[dot] = 1
    write_series(make_images(magnitudes=magnitudes, frames=frames), PATIENT, tmp_path, source="a")

    command = [require("dcm2niix"), "-z", "n", "-f", "volume", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    voxels, to_lps = read_nifti(tmp_path / "volume.nii")

    found = to_lps @ [*np.unravel_index(voxels.argmax(), voxels.shape)[::-1], 1]
    down, along = (row - shape[1] // 2) * spacing[0], (column - shape[2] // 2) * spacing[1]
    np.testing.assert_allclose(found, centres[index] + down * phase + along * read, atol=0.01)


def test_dcm2niix_reads_a_dynamic_series_with_its_timing(tmp_path):
    frames = [
        Frame(replace(AXIAL, centre=(0, 0, 4 * z)), repetition=n, elapsed_s=10.0 * n)
        for n in range(3)
        for z in range(2)
    ]
    protocol = Protocol("dce", start_time=time(10), repetition_time_ms=5)
    write_series(
        make_images((6, 8, 8), frames=frames, protocol=protocol), PATIENT, tmp_path, source="a"
    )
    subprocess.run(
        [require("dcm2niix"), "-z", "n", "-f", "dce", tmp_path], check=True, capture_output=True
    )
    volume = nibabel.load(tmp_path / "dce.nii")
    assert (volume.shape, volume.header.get_zooms()[3]) == ((8, 8, 2, 3), 10)


def test_orthanc_shows_the_images_in_order_and_the_right_way_up(tmp_path):
    magnitudes = np.zeros((3, 8, 12), np.float32)
    for index in range(3):
        magnitudes[index, 1, 5 + index] = 1
    written = write_series(make_images(magnitudes=magnitudes), PATIENT, tmp_path, source="a")
    files = [(file.uid, (tmp_path / file.name).read_bytes()) for file in written.files]
    with Orthanc(tmp_path) as pacs:
        list(store(Peer(HOST, pacs.port, pacs.ae_title, "NODE"), reversed(files)))
        [series] = pacs.json("/series")
        ordered = pacs.json(f"/series/{series}/ordered-slices")
        previews = [pacs.request(f"/instances/{one[0]}/preview") for one in ordered["SlicesShort"]]
    assert ordered["Type"] == "Volume"
    pictures = [matplotlib.image.imread(io.BytesIO(preview)) for preview in previews]
    np.testing.assert_array_equal(pictures, magnitudes)
