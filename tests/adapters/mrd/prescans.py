"""A uniform ball in an array of surface coils, as a prescan and as slices."""

import numpy as np

from adapters.mrd import readouts
from recon_core.physics.fourier import resized, to_kspace
from tests.adapters.mrd.scanner import encoding, measure, noise_readouts, scan_of, space

CENTRE, RADIUS_MM = np.array([12, -20, 8]), 90
_ANGLES = np.radians([0, 50, 110, 170, 240, 300])
LOOPS = CENTRE + 130 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES), 0.25 * np.cos(3 * _ANGLES)], 1)
# Unequal and correlated noise, so that whitening changes the shading.
MIXING = 0.002 * (np.diag([1, 2, 1, 0.7, 1.5, 1]) + 0.3j * np.eye(6, k=1))


def ball(points, margin_mm=0):
    return np.linalg.norm(points - CENTRE, axis=-1) < RADIUS_MM - margin_mm


def array_coils(points):
    """Each falls off as a loop of 60 mm radius does along its axis."""
    distances = np.stack([np.linalg.norm(points - loop, axis=-1) for loop in LOOPS])
    return (1 + (distances / 60) ** 2) ** -1.5 * np.exp(1j * distances / 80)


def points_of(placement, shape, extents):
    """[partitions, lines, samples, 3] about a position with its three directions."""
    axes = [(np.arange(n) - n // 2) * mm / n for n, mm in zip(shape, extents, strict=True)]
    return placement[0] + np.stack(np.meshgrid(*axes, indexing="ij"), -1) @ placement[:0:-1]


def _noisy(kspace, mixing, seed):
    white = np.random.default_rng(seed).standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    return (kspace + np.tensordot(mixing, white, 1) / 2**0.5).astype(np.complex64)


def _sections(name, measurement_id, dependencies=(), position="HFS"):
    named = [{"dependencyType": kind, "measurementID": "adjust"} for kind in dependencies]
    information = {"measurementID": measurement_id, "patientPosition": position}
    return {
        "measurementInformation": information
        | {"protocolName": name, "measurementDependency": named},
        "subjectInformation": {"patientID": "P1", "patientName": "Ball^Uniform"},
    }


def _seen(kspace, vendor):
    return kspace.conj() if vendor == "Siemens" else kspace


def prescan(vendor="Siemens", flags=readouts.COIL_CORRECTION, mask=None):
    """32³ over 500 mm, sagittal and twofold oversampled, as Siemens' AdjCoilSens."""
    placement = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0], [-1, 0, 0]], float)
    points = points_of(placement, (64, 64, 64), (500, 500, 500))
    inside, parts = ball(points), [noise_readouts(_seen(MIXING, vendor), count=64)]
    body = np.array([1, 1j])[:, None, None, None] * 0.05
    for index, (coils, mixing) in enumerate(
        [(array_coils(points), MIXING), (body, 0.002 * np.eye(2))]
    ):
        kspace = to_kspace(resized((coils * inside).astype(np.complex64), 128, 3), (1, 2, 3))
        kspace = resized(resized(resized(kspace, 32, 1), 32, 2), 64, 3)
        kspace = _seen(_noisy(kspace, mixing, index), vendor)
        parts.append(measure(kspace, mask, flags=flags, placement=placement, set=index))
    encoded, recon = space((128, 64, 64), (1000, 500, 500)), space((0, 0, 64), (500, 500, 500))
    described = encoding(encoded, recon, lines=(0, 31, 16), partitions=(0, 31, 16))
    return scan_of(parts, described, vendor, **_sections("AdjCoilSens", "adjust"))


def slices(placements, vendor="Siemens", dependencies=("SenMap", "Noise"), **more):
    """64² over 256 mm, at each position with its read, phase and slice direction."""
    parts = []
    for index, placement in enumerate(placements):
        points = points_of(placement, (1, 256, 256), (5, 256, 256))[0]
        kspace = resized(resized(to_kspace(array_coils(points) * ball(points)), 64, 1), 64, 2)
        window = np.hanning(65)[:64]  # Ringing is no shading.
        kspace = _noisy(kspace * window * window[:, None], MIXING / 10, index)
        parts.append(measure(_seen(kspace, vendor), placement=placement, slice=index))
    described = encoding(space((64, 64), (256, 256)), slice=len(placements))
    return scan_of(parts, described, vendor, **_sections("t1", "image", dependencies, **more))
