import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_rescale

from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError
from recon_core.finishing.flow import measure_flow
from tests.adapters.mrd.phantoms import coil_kspace, lattice, noisy, picture, positions
from tests.adapters.mrd.scanner import encoding, measure, scan_of, space, stacks_from
from tests.adapters.mrd.sequences import gated_cine, user_parameters
from tests.node.commands import biasrecon
from tests.peers import dciodvfy_errors

SPACE = space((48, 48))


def vessels(size):
    """Anatomy with a phase of its own, and two opposite flows that peak at 1."""
    y, x = positions((size, size))
    up, down = (np.exp(-(y**2 + (x - side) ** 2) / 0.006) for side in (0.15, -0.15))
    return picture((size, size)) * np.exp(2j * y), up - down


ANATOMY, FLOW = vessels(48)


def encoded(step=1, sets=2):
    images = [ANATOMY * np.exp(1j * np.pi * 0.8 * FLOW * n / (sets - 1)) for n in range(sets)]
    return [
        measure(noisy(coil_kspace(image, 8), 0.005, n), lattice(48, step, 16), set=n)
        for n, image in enumerate(images)
    ]


def finished(raw, method="sense"):
    (acquisition,) = read_scan([raw]).acquisitions()
    return measure_flow(stacks_from(acquisition.measurements, method))


@pytest.mark.parametrize("method", ["sense", "biasrecon"])
@pytest.mark.parametrize("step", [1, 2])
def test_magnitude_and_velocity(method, step):
    raw = scan_of(encoded(step), encoding(SPACE, factor=(step, 1)), **user_parameters(VENC_0=150))
    magnitude, velocity = finished(raw, method)
    assert [(s.label, s.kind, s.unit) for s in (magnitude, velocity)] == [
        ("", "magnitude", ""),
        ("velocity", "velocity", "cm/s"),
    ]
    for vessel in (FLOW > 0.5, FLOW < -0.5):
        assert velocity.pixels[0, vessel].mean() == pytest.approx(
            120 * FLOW[vessel].mean(), rel=0.03
        )
    assert np.abs(velocity.pixels[0, (np.abs(FLOW) < 1e-3) & (np.abs(ANATOMY) > 0.5)]).mean() < 2


def test_without_an_encoding_velocity_the_phase_difference_is_added():
    *magnitudes, difference = finished(scan_of(encoded(), encoding(SPACE)))
    assert [stack.label for stack in magnitudes] == ["set 1", "set 2"]
    assert (difference.kind, difference.unit) == ("phase", "rad")
    assert difference.pixels[0, FLOW > 0.9].mean() == pytest.approx(0.76 * np.pi, rel=0.03)


def test_several_directions_give_no_velocity():
    stacks = finished(scan_of(encoded(sets=4), encoding(SPACE), **user_parameters(VENC_0=150)))
    assert [stack.kind for stack in stacks] == ["complex"] + ["complex", "phase"] * 3


def test_two_inversions_are_no_flow():
    stacks = finished(scan_of(encoded(), encoding(SPACE), sequenceParameters={"TI": [700, 2500]}))
    assert [stack.label for stack in stacks] == ["set 1", "set 2"]


def test_a_missing_encoding_is_incomplete():
    with pytest.raises(IncompleteError, match="flow encoding"):
        read_scan([scan_of(encoded()[:1], encoding(SPACE, set=2), **user_parameters(VENC_0=150))])


def test_gated_flow_follows_the_pulse():
    anatomy, flow = vessels(16)

    def image_at(share, encoding):
        return anatomy * np.exp(2j * flow * encoding * np.sin(2 * np.pi * share))

    beats = list(zip([600, 560, 640, 600], np.arange(16).reshape(4, 4), strict=True))
    _, velocity = finished(gated_cine(image_at, beats, frames=8, sets=2, VENC_0=100))
    peak = 200 / np.pi * flow.max()
    expected = peak * np.sin(2 * np.pi * np.arange(8) / 8)
    np.testing.assert_allclose(
        velocity.pixels[:, flow == flow.max()][:, 0], expected, atol=0.03 * peak
    )


def test_dicom_holds_the_signed_velocity(tmp_path):
    path = scan_of(encoded(), encoding(SPACE), **user_parameters(VENC_0=150)).save(
        tmp_path / "a.h5"
    )
    assert biasrecon("recon", path, "-o", tmp_path / "out", "--method", "sense").status == 0
    _, velocity = sorted(tmp_path.glob("out/*/*.dcm"))
    assert not dciodvfy_errors(velocity)
    image, vessels = pydicom.dcmread(velocity), np.abs(FLOW) > 0.5
    found = apply_rescale(image.pixel_array, image)[vessels]
    np.testing.assert_allclose(found, 120 * FLOW[vessels], atol=3)
