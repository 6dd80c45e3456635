"""Shading correction: even out the receive coils' sensitivity, from a prescan or from the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from recon_core.finishing.volumes import Floats, VoxelGrid, volumes_of
from recon_core.types import Geometry, ImageStack, Method

_MAX_LOG_GAIN = np.log(10)
_SHADED_KINDS = "complex", "magnitude", "trace"
# The fit's neighbourhood, as Gaussians' widths in voxels and their weights. The wide ones count
# only where the narrow one finds no signal.
_KERNELS = (0.45, 1), (1, 1e-2), (2, 1e-4), (5, 1e-6), (15, 1e-8)
_N4_VOXEL_MM, _N4_MAX_SIZE, _N4_ITERATIONS, _N4_MIN_SLICES = 3, 48, [30] * 4, 4


@dataclass(frozen=True, eq=False)
class Prescan:
    """One coarse volume's magnitudes through the body coil and through the array.

    Attributes:
        whitened: The array's once its noise is made white, which changes the shading too.
        name: What the images' history calls it.
    """

    body: Floats
    array: Floats
    whitened: Floats
    grid: VoxelGrid
    name: str


def correct_by_prescan(
    stacks: Sequence[ImageStack], prescan: Prescan, method: Method
) -> list[ImageStack]:
    """Multiplies by the ratio of body to array, so the images get the body coil's even view."""
    splines = _log_gain(prescan, is_whitened=method != "zero-filled")
    shapes = {frame.geometry: stack.pixels.shape[1:] for stack in stacks for frame in stack.frames}
    gains: dict[Geometry, Floats] = {}
    for plane, shape in shapes.items():
        # A few points for each of the prescan's voxels are enough.
        nodes = [np.linspace(0, size - 1, min(size, 2 * max(splines.shape))) for size in shape]
        indices = prescan.grid.indices(VoxelGrid.of([plane], shape).positions(nodes))
        gains[plane] = ndimage.map_coordinates(
            splines, np.moveaxis(indices, -1, 0), mode="nearest", prefilter=False
        )
    step = f"shading corrected by the coil prescan {prescan.name}"
    return _corrected(stacks, gains, step, "NORM")


def correct_by_n4(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    """N4 (Tustison et al., 2010) on the mean of all echoes and times, so they stay comparable.

    It takes any smooth change of brightness for shading, and so can erase real contrast.
    """
    means: dict[Geometry, Floats] = {}
    for stack in stacks:
        if stack.kind in _SHADED_KINDS:
            for frame, image in zip(stack.frames, stack.pixels, strict=True):
                small = _shrunk(np.abs(image), frame.geometry)
                means[frame.geometry] = means.get(frame.geometry, 0) + small
    planes = list(means)
    gains: dict[Geometry, Floats] = {}
    for volume in volumes_of(planes):
        for part in [volume] if len(volume) >= _N4_MIN_SLICES else [[index] for index in volume]:
            chosen = [planes[index] for index in part]
            gains |= zip(chosen, _n4(np.stack([means[plane] for plane in chosen])), strict=True)
    return _corrected(stacks, gains, "shading estimated from the image by N4, and corrected", "N4")


def _corrected(
    stacks: Sequence[ImageStack], log_gains: dict[Geometry, Floats], step: str, term: str
) -> list[ImageStack]:
    """Each plane's `log_gains` are coarse, and reach from its first pixel to its last."""
    result = []
    for stack in stacks:
        if stack.kind in _SHADED_KINDS:
            pixels = np.empty_like(stack.pixels)
            for frame, old, new in zip(stack.frames, stack.pixels, pixels, strict=True):
                new[...] = old * np.exp(_stretched(log_gains[frame.geometry], old.shape))
            stack = stack.after(step, pixels=pixels, terms=(*stack.terms, term))
        result.append(stack)
    return result


def _stretched(image: Floats, shape: Sequence[int]) -> Floats:
    """Interpolated linearly to another size, with the corners in their places."""
    down, along = (
        (1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old))).clip(0).astype("f4")
        for old, new in zip(image.shape, shape, strict=True)
    )
    return down @ image.astype(np.float32) @ along.T


@lru_cache(maxsize=2)
def _log_gain(prescan: Prescan, is_whitened: bool) -> Floats:
    """The smooth ratio as spline coefficients, continued into the air, and 0 for typical tissue."""
    body, array = prescan.body.astype(float), prescan.whitened if is_whitened else prescan.array
    bright = np.quantile(body[body >= body.mean()], 0.9)
    floor = max(0.15 * bright, min(3 * np.median(body), 0.5 * bright))
    has_signal = (body >= floor) & (array > 0)
    weights = np.where(has_signal, np.minimum(body / bright, 1) ** 2, 0)
    ratio = np.log(np.where(has_signal, body, 1) / np.where(has_signal, array, 1))
    log_gain = _local_linear_fit(ratio - np.median(ratio[has_signal]), weights)
    return ndimage.spline_filter(log_gain.clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN), mode="nearest")


def _local_linear_fit(values: Floats, weights: Floats) -> Floats:
    """At each voxel, the value of a plane fitted to its neighbours.

    A weighted mean would flatten the slope at the object's edge, where the shading is steepest.
    """

    def blurred(volume: Floats) -> Floats:
        result = np.zeros(volume.shape)
        for width, share in _KERNELS:
            result += share * ndimage.gaussian_filter(weights * volume, width, mode="constant")
        return result

    total = blurred(np.ones_like(values)) + 1e-300
    places, mean = np.indices(values.shape, float), blurred(values) / total
    centre = np.stack([blurred(place) / total for place in places], -1)
    trend = np.stack([blurred(place * values) / total for place in places], -1)
    spread = np.empty((*values.shape, 3, 3))
    for row, column in zip(*np.triu_indices(3), strict=True):
        moment = blurred(places[row] * places[column]) / total
        spread[..., row, column] = spread[..., column, row] = moment
    spread -= centre[..., :, None] * centre[..., None, :]
    slope = np.linalg.solve(
        spread + 0.01 * np.eye(3), (trend - centre * mean[..., None])[..., None]
    )
    # Far into the air, the plane is not followed any further.
    offset = (np.moveaxis(places, 0, -1) - centre).clip(-3, 3)
    return mean + (slope[..., 0] * offset).sum(-1)


def _shrunk(image: Floats, plane: Geometry) -> Floats:
    sizes = np.array(image.shape)
    small = np.clip(sizes * plane.spacing // _N4_VOXEL_MM, 16, _N4_MAX_SIZE).astype(int)
    return _stretched(ndimage.uniform_filter(image, np.maximum(sizes // small, 1)), small)


def _n4(images: Floats) -> Floats:
    """The logarithm of the gain for [slices, rows, columns], which is 0 for typical tissue."""
    import SimpleITK as sitk

    # Otsu's threshold would leave out the very tissue that lies far from the coils.
    tissue = images > 0.1 * np.quantile(images[images >= images.mean()], 0.9)
    if tissue.sum() < 100:
        return np.zeros_like(images)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)  # The result would depend on the count.
    image, mask = (
        sitk.GetImageFromArray(array[0] if len(array) == 1 else array)
        for array in (images / images.max(), tissue.astype(np.uint8))
    )
    step = max(1, len(images) // _N4_MAX_SIZE * 2)
    factors = [1, 1, step][: image.GetDimension()]
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(_N4_ITERATIONS)
    n4.SetBiasFieldFullWidthAtHalfMaximum(0.3)  # Twice the default, as an array shades strongly.
    n4.Execute(sitk.Shrink(image, factors), sitk.Shrink(mask, factors))
    bias = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)).reshape(images.shape)
    return (np.median(bias[tissue]) - bias).clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
