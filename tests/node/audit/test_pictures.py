import io

import numpy as np
import pytest
from PIL import Image

from node.audit.pictures import side_letters, to_png
from node.audit.plots import fit_curves, fit_png
from recon_core.types import Geometry, Turn


@pytest.mark.parametrize(
    ("right", "down", "letters"),
    [
        ((1, 0, 0), (0, 1, 0), "A L P R"),
        ((-1, 0, 0), (0, 1, 0), "A R P L"),
        ((0, 1, 0), (0, 0, -1), "H P F A"),
        ((1, 0, 0), (0, 0.6, -0.8), "HA L FP R"),
        ((0.995, 0.1, 0), (0, 0, -1), "H L F R"),
    ],
)
def test_the_letters_go_clockwise_from_the_top(right, down, letters):
    assert side_letters(Geometry((0, 0, 0), right, down, (1, 1), 5)) == letters.split()
    turn = Turn(transpose=True)
    assert side_letters(Geometry((0, 0, 0), down, right, (1, 1), 5, turn)) == letters.split()


def test_a_picture_takes_the_shape_of_its_field_of_view():
    assert Image.open(io.BytesIO(to_png(np.ones((50, 200)), aspect=2))).size == (200, 100)


def step(gamma=1.0, delta=(), fpc_loss=None, rpa_loss=None):
    return {"gamma": gamma, "delta": delta, "fpc_loss": fpc_loss, "rpa_loss": rpa_loss}


def test_only_what_changed_in_a_fit_is_plotted():
    assert fit_curves({"course": []}) == {}
    assert fit_curves({"course": [step(2, (1, 1.1), 0.3, 0.2)]}) == {}
    steps = [step(1, (1, 1.1), 0.3, 0.2), step(2, (1, 1.1), None, 0.1)]
    assert list(fit_curves({"course": steps})) == ["gamma", "rpa_loss"]
    curves = fit_curves({"course": [*steps, step(2, (1, 1.2), 0.1)]})
    assert len(curves) == 4 and fit_png(curves).startswith(b"\x89PNG")
