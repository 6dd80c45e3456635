"""The stages that make a reconstruction fit to read. They use NumPy, and never load torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recon_core.types import ImageStack, Measurements, Result, Stage


def finish(measurements: Measurements, result: Result, stages: Sequence[Stage]) -> list[ImageStack]:
    stacks = stacks_of(measurements, result)
    for stage in stages:
        stacks = stage(stacks)
    return stacks


def stacks_of(measurements: Measurements, result: Result) -> list[ImageStack]:
    """The complex images of each of the scan's layouts."""
    images = result.image.reshape(-1, *result.image.shape[-2:])
    chi_squares = result.chi_square.ravel()
    if measurements.grid and (columns := measurements.grid.slab_columns):
        _, rows, partitions = images.shape
        slabs = images.reshape(-1, columns, rows, partitions)
        images = slabs.transpose(0, 3, 2, 1).reshape(-1, rows, columns)
        chi_squares = chi_squares.reshape(-1, columns).mean(1).repeat(partitions)
    stacks = []
    for layout in measurements.layouts:
        places = np.asarray(layout.places)
        frames = tuple(
            replace(frame, chi_square=None if np.isnan(value) else round(float(value), 2))
            for frame, value in zip(layout.frames, chi_squares[places], strict=True)
        )
        is_all = np.array_equal(places, np.arange(len(images)))
        stacks.append(
            ImageStack(images if is_all else images[places], frames, layout.label, "complex")
        )
    return stacks
