"""From an image's centre and axes to DICOM's corner and planes, in patient LPS millimetres."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from recon_core.types import Frame, Geometry


def first_pixel(geometry: Geometry, rows: int, columns: int) -> NDArray[np.float64]:
    """The centre of pixel [0, 0], which DICOM calls the image's position."""
    row_step, column_step = geometry.spacing
    return (
        np.array(geometry.centre)
        - columns // 2 * column_step * np.array(geometry.row_dir)
        - rows // 2 * row_step * np.array(geometry.column_dir)
    )


def slice_location(geometry: Geometry) -> float:
    """The signed distance of the image's plane from the origin."""
    return float(np.linalg.det([geometry.row_dir, geometry.column_dir, geometry.centre]))


def slice_spacing(frames: Sequence[Frame]) -> float | None:
    """The distance between the planes of an even, parallel stack. None for any other."""
    planes = {frame.geometry for frame in frames}
    axes = np.array([plane.row_dir + plane.column_dir for plane in planes])
    steps = np.diff(sorted(map(slice_location, planes)))
    steps = steps[steps > 1e-3]
    if not steps.size or np.ptp(axes, axis=0).max() > 1e-4 or np.ptp(steps) > 1e-2:
        return None
    return round(float(steps.mean()), 4)
