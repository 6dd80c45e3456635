"""Hanging: turn and flip each image, without resampling, to the nearest standard view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon_core.physics.fourier import resized
from recon_core.types import Geometry, ImageStack, Turn

LEFT, BACK, FEET = (1, 0, 0), (0, 1, 0), (0, 0, -1)
# Where the rows and the columns run, by the patient's axis that is nearest to the image's normal.
VIEWS = {"sagittal": (BACK, FEET), "coronal": (LEFT, FEET), "axial": (LEFT, BACK)}


def hang(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    return list(map(_hang, stacks))


def turned(pixels: NDArray[Any], geometry: Geometry, turn: Turn) -> tuple[NDArray[Any], Geometry]:
    """One image, and its geometry, with another turn. `Turn()` gives the scanner's own."""
    old, spacing, centre = geometry.turn, geometry.spacing, np.array(geometry.centre)
    if old.transpose != turn.transpose:
        pixels, spacing = pixels.T, (spacing[1], spacing[0])
    kept = replace(geometry, turn=replace(old, transpose=turn.transpose))
    flips = [old.flip_phase != turn.flip_phase, old.flip_read != turn.flip_read]
    if turn.transpose:
        flips.reverse()
    for axis, direction in enumerate((kept.column_dir, kept.row_dir)):
        if flips[axis]:
            pixels = np.flip(pixels, axis)
            if pixels.shape[axis] % 2 == 0:  # The pixel before the centre takes its place.
                centre = centre - spacing[axis] * np.array(direction)
    x, y, z = centre.tolist()
    return pixels, replace(geometry, centre=(x, y, z), spacing=spacing, turn=turn)


def _hang(stack: ImageStack) -> ImageStack:
    nearest = {g: _nearest_view(g) for g in {frame.geometry for frame in stack.frames}}
    images, frames = [], []
    for pixels, frame in zip(stack.pixels, stack.frames, strict=True):
        image, geometry = turned(pixels, frame.geometry, nearest[frame.geometry][1])
        images.append(image)
        frames.append(replace(frame, geometry=geometry))
    if len({image.shape for image in images}) > 1:  # A localiser's planes may turn differently.
        side = max(images[0].shape)
        images = [resized(resized(image, side, 0), side, 1) for image in images]
    order = _along_normals([frame.geometry for frame in frames])
    views = " and ".join(sorted({view for view, _ in nearest.values()}))
    return stack.after(
        f"hung as {views}",
        pixels=np.stack([images[index] for index in order]),
        frames=tuple(frames[index] for index in order),
    )


def _nearest_view(geometry: Geometry) -> tuple[str, Turn]:
    axes = np.array([geometry.read_dir, geometry.phase_dir])
    view = list(VIEWS)[np.abs(np.cross(*axes)).argmax()]
    cosines = axes @ np.transpose(VIEWS[view])
    transpose = bool(np.trace(np.abs(cosines[:, ::-1])) > np.trace(np.abs(cosines)))
    read, phase = np.diag(cosines[:, ::-1] if transpose else cosines).tolist()
    return view, Turn(read < 0, phase < 0, transpose)


def _along_normals(planes: Sequence[Geometry]) -> list[int]:
    """Slices stood along the scanner's normal. Where a turn reverses that, each stack follows.

    So two series of one view scroll alike, whichever way their phase was encoded.
    """
    centres = np.array([plane.centre for plane in planes])
    normals = np.cross([p.row_dir for p in planes], [p.column_dir for p in planes])
    rising = np.cross([p.read_dir for p in planes], [p.phase_dir for p in planes])
    is_parallel = (rising[1:] * rising[:-1]).sum(1) > 0.999
    goes_on = is_parallel & ((np.diff(centres, axis=0) * rising[1:]).sum(1) > -0.01)
    stacks = np.concatenate([[0], np.cumsum(~goes_on)])
    heights = (centres * normals[np.searchsorted(stacks, stacks)]).sum(1)
    return np.lexsort((heights.round(2), stacks)).tolist()
