"""Distortion correction: undo what the gradients' non-linearity did to positions and brightness."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.special import lpmv

from recon_core.finishing.volumes import Floats, VoxelGrid, volumes_of
from recon_core.types import Geometry, ImageStack

MIN_PARTITIONS = 4
MAX_JACOBIAN = 10
_NODES = 25  # along each axis. The field is smooth, so it is computed there and interpolated.
# The directions in the patient that point up, and out of the front of the bore.
_UP = {"S": (0, -1, 0), "P": (0, 1, 0), "DR": (1, 0, 0), "DL": (-1, 0, 0)}
_OUT = {"HF": (0, 0, -1), "FF": (0, 0, 1)}
PATIENT_POSITIONS = {end + side for end in _OUT for side in _UP}


class Harmonic(NamedTuple):
    """One term of a gradient's deviation from linearity. Kind A has cos mφ, and B sin mφ."""

    axis: int
    kind: Literal["A", "B"]
    degree: int
    order: int
    coefficient: float


@dataclass(frozen=True)
class GradientCoil:
    """A gradient coil's spherical harmonics, in Siemens' normalisation.

    Attributes:
        sha256: Of the file that they came from.
    """

    radius_mm: float
    harmonics: tuple[Harmonic, ...]
    sha256: str

    def displacement(self, positions: Floats) -> Floats:
        """From where a spin is to where it appears, [..., 3], in mm about the isocentre.

        The axes are the magnet's: for a patient head first and supine, left, anterior and inferior.
        """
        x, y, z = np.moveaxis(positions / self.radius_mm, -1, 0)
        radius = np.sqrt(x**2 + y**2 + z**2)
        cosine, azimuth = z / np.maximum(radius, 1e-12), np.arctan2(y, x)
        total = np.zeros(positions.shape)
        for axis, kind, n, m, coefficient in self.harmonics:
            norm = (-1) ** m * math.sqrt((2 * n + 1) / 2 / math.perm(n + m, 2 * m)) if m else 1
            wave = np.cos(m * azimuth) if kind == "A" else np.sin(m * azimuth)
            total[..., axis] += coefficient * norm * radius**n * lpmv(m, n, cosine) * wave
        return self.radius_mm * total


def unwarp(
    stacks: Sequence[ImageStack], coil: GradientCoil, patient_position: str, is_3d: bool
) -> list[ImageStack]:
    """Corrects real-valued stacks whose coordinates have their origin at the isocentre.

    A slab is corrected along all three axes. A slice, which has no neighbour to take from, is
    corrected within its plane. What would come from outside the field of view is black.

    Args:
        patient_position: One of `PATIENT_POSITIONS`, DICOM's codes.
    """
    return [_unwarp(stack, coil, magnet_axes(patient_position), is_3d) for stack in stacks]


def magnet_axes(patient_position: str) -> np.ndarray:
    """The gradient coil's x, y and z in the patient's LPS, one in each row."""
    up, out = _UP[patient_position[2:]], _OUT[patient_position[:2]]
    return np.array([np.cross(up, out), up, out])


def mark_distorted(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    """For a scan that cannot be corrected, from a scanner whose other scans are."""
    step = "gradient distortion not corrected"
    return [stack.after(step, terms=(*stack.terms, "ND")) for stack in stacks]


def _unwarp(stack: ImageStack, coil: GradientCoil, magnet_axes: Floats, is_3d: bool) -> ImageStack:
    planes = [frame.geometry for frame in stack.frames]
    slabs = _slabs(planes) if is_3d else []
    pixels = np.empty_like(stack.pixels)

    def correct(part: list[int]) -> None:
        grid = VoxelGrid.of([planes[index] for index in part], pixels.shape)
        image = stack.pixels[part] if slabs else stack.pixels[part[0]]
        nodes = [np.linspace(0, max(size - 1, 1), _NODES) for size in image.shape]
        shift = coil.displacement(grid.positions(nodes) @ magnet_axes.T) @ magnet_axes
        pixels[part] = _resample(image, nodes, shift @ np.linalg.pinv(grid.steps), stack.kind)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(correct, slabs or [[index] for index in range(len(planes))]))
    how = "in 3D" if slabs else "within each slice"
    return stack.after(
        f"gradient distortion corrected {how}, by the coefficients {coil.sha256[:12]}",
        pixels=pixels,
        terms=(*stack.terms, "DIS3D" if slabs else "DIS2D"),
    )


def _slabs(planes: Sequence[Geometry]) -> list[list[int]]:
    """Empty unless every plane is part of a slab without gaps. Overlapping slabs may not be."""
    volumes = volumes_of(planes)
    for volume in volumes:
        if len(volume) < MIN_PARTITIONS:
            return []
        first, second = (planes[index] for index in volume[:2])
        if not math.isclose(
            math.dist(first.centre, second.centre), first.thickness or 0, rel_tol=0.02
        ):
            return []
    return volumes


def _resample(image: Floats, nodes: list[Floats], shift: Floats, kind: str) -> Floats:
    """The image at each voxel plus its shift, which is given in voxels at the nodes."""
    slopes = [CubicSpline(at, shift, axis)(at, 1) for axis, at in enumerate(nodes)]
    jacobian = np.linalg.det(np.eye(image.ndim) + np.stack(slopes, -1))
    field = np.concatenate([np.moveaxis(shift, -1, 0), jacobian[None]]).astype(np.float32)
    *across, down, along = (
        CubicSpline(at, np.eye(_NODES))(np.arange(size)).astype(np.float32)
        for at, size in zip(nodes, image.shape, strict=True)
    )
    # Angles wrap, so they are not interpolated. A velocity is an angle too.
    order = 0 if kind in ("phase", "velocity") else 3
    splines = ndimage.spline_filter(image, order, np.float32, "mirror") if order else image
    last = np.array(image.shape)[:, None, None] - 1
    result = np.empty((len(image) if across else 1, *image.shape[-2:]), np.float32)
    for index, plane in enumerate(result):
        coarse = np.tensordot(across[0][index], field, (0, 1)) if across else field
        *sources, gain = fine = down @ coarse @ along.T
        sources[-2] += np.arange(len(down))[:, None]
        sources[-1] += np.arange(len(along))
        if across:
            sources[0] += index
        ndimage.map_coordinates(splines, fine[:-1], plane, order, "mirror", prefilter=False)
        if kind in ("magnitude", "trace"):
            plane[...] = np.maximum(plane, 0) * np.minimum(gain, MAX_JACOBIAN)
        # Where the field folds over, the data holds two places on top of each other.
        plane[(gain <= 0) | (np.abs(fine[:-1] - last / 2) > (last + 1) / 2).any(0)] = 0
    return result
