from itertools import permutations, product

import numpy as np
import pytest

from recon_core.finishing.components import add_phase, take_magnitude
from recon_core.finishing.orientation import hang, turned
from recon_core.types import Frame, Geometry, ImageStack, Turn

X, Y, Z = np.eye(3)
# Every way in which a scanner may lay its readout and its phase encoding along the patient's axes.
PLANES = [
    (tuple(a * read), tuple(b * phase))
    for (read, phase), a, b in product(permutations(np.eye(3), 2), (1, -1), (1, -1))
]


def place_of_marker(pixels, plane):
    offset = np.unravel_index(pixels.argmax(), pixels.shape) - np.array(pixels.shape) // 2
    down, along = offset * plane.spacing
    return plane.centre + down * np.array(plane.column_dir) + along * np.array(plane.row_dir)


def stack_of(planes, shape):
    pixels = np.random.default_rng(0).random((len(planes), *shape), np.float32)
    return ImageStack(pixels, tuple(map(Frame, planes)))


@pytest.mark.parametrize("shape", [(6, 9), (7, 4)])
@pytest.mark.parametrize(("read", "phase"), PLANES)
def test_hanging_gives_the_standard_view_and_moves_nothing_in_the_patient(read, phase, shape):
    stack = stack_of([Geometry((3, -4, 5), read, phase, (0.5, 2), 3)], shape)
    [hung] = hang([stack])
    before, after = stack.frames[0].geometry, hung.frames[0].geometry
    view = np.array([after.row_dir, after.column_dir])
    assert any(np.array_equal(view, standard) for standard in ([X, Y], [X, -Z], [Y, -Z]))
    np.testing.assert_allclose(
        place_of_marker(hung.pixels[0], after), place_of_marker(stack.pixels[0], before)
    )
    pixels, plane = turned(hung.pixels[0], after, Turn())
    assert plane == before and np.array_equal(pixels, stack.pixels[0])


def test_a_localiser_hangs_each_plane_in_its_own_view():
    axes = [((-1, 0, 0), (0, 1, 0)), ((0, 0, 1), (0, 1, 0))]
    stack = stack_of([Geometry((1, 2, 3), *pair, (1, 2), 3) for pair in axes], (5, 8))
    [hung] = hang([stack])
    assert (hung.pixels.shape, hung.steps) == ((2, 8, 8), ("hung as axial and sagittal",))
    for index in (0, 1):
        places = (place_of_marker(s.pixels[index], s.frames[index].geometry) for s in (stack, hung))
        np.testing.assert_allclose(*places)


def test_a_mirrored_stack_still_rises_along_its_normal_within_each_repetition():
    frames = tuple(
        Frame(Geometry((0, 0, z), (-1, 0, 0), (0, 1, 0), (1, 1), 3), 0, repetition, beat)
        for repetition, z, beat in product((0, 1), (4, -4), (0, 1))
    )
    [hung] = hang([ImageStack(np.arange(8.0).reshape(8, 1, 1), frames)])
    assert hung.pixels.ravel().tolist() == [2, 3, 0, 1, 6, 7, 4, 5]
    assert [frame.geometry.centre[2] for frame in hung.frames] == [-4, -4, 4, 4] * 2


def test_a_phase_series_follows_its_magnitude():
    stack = ImageStack(np.complex64([[[2j]]]), (), "echo 2", "complex")
    found = [(s.label, s.kind, s.pixels.item()) for s in take_magnitude(add_phase([stack]))]
    assert found == [
        ("echo 2", "magnitude", 2),
        ("echo 2 phase", "phase", pytest.approx(np.pi / 2)),
    ]
