"""Where the pixels of a stack lie in the patient, and which of its frames make up a volume."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recon_core.types import Geometry

Floats = NDArray[np.floating]
_TOLERANCE_MM = 0.05


@dataclass(frozen=True)
class VoxelGrid:
    """The voxels of an array with two or three axes, in patient LPS millimetres.

    Attributes:
        origin: The position of the first voxel.
        steps: From one voxel to the next along each of the array's axes, [axes, 3].
    """

    origin: Floats
    steps: Floats

    @classmethod
    def of(cls, planes: Sequence[Geometry], shape: Sequence[int]) -> "VoxelGrid":
        """Of one image of `shape`, or of several that are evenly spaced."""
        first = planes[0]
        steps = np.array([first.column_dir, first.row_dir]) * np.array(first.spacing)[:, None]
        origin = first.centre - np.array(shape[-2:]) // 2 @ steps
        if len(planes) > 1:
            steps = np.vstack([np.subtract(planes[1].centre, first.centre), steps])
        return cls(origin, steps)

    def positions(self, indices: Sequence[Floats]) -> Floats:
        """[..., 3], of each combination of the indices along the axes."""
        return self.origin + np.stack(np.meshgrid(*indices, indexing="ij"), -1) @ self.steps

    def indices(self, positions: Floats) -> Floats:
        """[..., axes]. A position outside an image's plane is projected onto it."""
        return (positions - self.origin) @ np.linalg.pinv(self.steps)


def volumes_of(planes: Sequence[Geometry]) -> list[list[int]]:
    """Sorts planes into runs that are parallel, evenly spaced, and above one another.

    The second plane at one place, as at another time, goes into another run than the first.
    """
    columns: dict[object, list[tuple[float, int]]] = defaultdict(list)
    seen: dict[Geometry, int] = defaultdict(int)
    for index, plane in enumerate(planes):
        axes = np.array([plane.row_dir, plane.column_dir])
        seen[plane] += 1
        place = *axes.round(3).flat, *(axes @ plane.centre).round(1), plane.spacing, seen[plane]
        columns[place].append((float(np.cross(*axes) @ plane.centre), index))
    volumes = []
    for column in map(sorted, columns.values()):
        heights, indices = zip(*column, strict=True)
        steps, start = np.diff(heights), 0
        for end in range(1, len(indices) + 1):
            if end == len(indices) or not _continues(steps[start], steps[end - 1]):
                volumes.append(list(indices[start:end]))
                start = end
    return volumes


def _continues(first_step: float, step: float) -> bool:
    return step > _TOLERANCE_MM and abs(step - first_step) < _TOLERANCE_MM
