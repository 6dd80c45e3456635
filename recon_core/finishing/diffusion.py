"""Diffusion: averages as magnitudes, a trace image for each b-value, and the ADC."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recon_core.types import Frame, Geometry, ImageStack

ADC_UNIT = "10^-6 mm2/s"
# B-values within this share of each other, or this many s/mm², are one shell.
_SHELL_SHARE, _SHELL_WIDTH = 0.03, 5
# Where the least weighted image is darker than this share of bright tissue, the ADC is 0.
_MIN_SIGNAL = 0.03


def measure_diffusion(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    """Each diffusion-weighted stack is followed by its trace and its ADC."""
    result = []
    for stack in stacks:
        if stack.frames[0].b_value is None:
            result.append(stack)
            continue
        weighted = _averaged(stack)
        trace = _trace(weighted)
        result += [weighted, trace]
        if trace.frames[0].b_value != trace.frames[-1].b_value:
            result.append(_adc(trace, stack.label))
    return result


def _averaged(stack: ImageStack) -> ImageStack:
    groups = defaultdict(list)
    for index, frame in enumerate(stack.frames):
        groups[frame.repetition, frame.cardiac_phase, frame.geometry].append(index)
    pixels = np.stack([np.abs(stack.pixels[group]).mean(0) for group in groups.values()])
    frames = tuple(_worst_fit(stack, group) for group in groups.values())
    averaged = replace(stack, pixels=pixels, frames=frames, kind="magnitude")
    return averaged.after("averaged as magnitudes") if len(frames) < len(stack.frames) else averaged


def _trace(stack: ImageStack) -> ImageStack:
    """Shell after shell: the mean of each direction's images, and the geometric mean of those."""
    b_values = np.array([frame.b_value for frame in stack.frames])
    distinct = np.unique(b_values)
    gaps = np.diff(distinct, prepend=-np.inf)
    shells = (
        np.searchsorted(
            distinct[gaps > np.maximum(_SHELL_WIDTH, _SHELL_SHARE * distinct)], b_values, "right"
        )
        - 1
    )
    pixels, frames = [], []
    for shell in range(shells.max() + 1):
        members = np.flatnonzero(shells == shell).tolist()
        slices: dict[Geometry, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index in members:
            frame = stack.frames[index]
            slices[frame.geometry][frame.diffusion_direction or frame.repetition].append(index)
        b_value = round(float(b_values[members].mean()), 1)
        for directions in slices.values():
            means = np.array([stack.pixels[group].mean(0) for group in directions.values()])
            pixels.append(np.exp(_log(means).mean(0)))
            frame = _worst_fit(stack, [index for group in directions.values() for index in group])
            frames.append(
                replace(frame, repetition=shell, b_value=b_value, diffusion_direction=None)
            )
    return stack.after(
        "geometric mean over the diffusion directions",
        pixels=np.stack(pixels),
        frames=tuple(frames),
        label=f"{stack.label} trace".strip(),
        kind="trace",
    )


def _adc(trace: ImageStack, label: str) -> ImageStack:
    """The least-squares slope of the logarithm against the b-value."""
    slices = defaultdict(list)
    for index, frame in enumerate(trace.frames):
        slices[frame.geometry].append(index)
    groups = [group for group in slices.values() if len(group) > 1]
    threshold = _MIN_SIGNAL * np.percentile(trace.pixels[[group[0] for group in groups]], 99)
    pixels = []
    for group in groups:
        b_values = np.array([trace.frames[index].b_value for index in group], np.float32)
        b_values -= b_values.mean()
        slope = np.tensordot(b_values, _log(trace.pixels[group]), 1) / (b_values @ b_values)
        pixels.append(np.where(trace.pixels[group[0]] > threshold, (-1e6 * slope).clip(0), 0))
    return trace.after(
        "ADC by a straight line through the logarithms of the trace images",
        pixels=np.stack(pixels).astype(np.float32),
        frames=tuple(
            replace(_worst_fit(trace, g), b_value=trace.frames[g[-1]].b_value) for g in groups
        ),
        label=f"{label} ADC".strip(),
        kind="adc",
        unit=ADC_UNIT,
    )


def _worst_fit(stack: ImageStack, group: list[int]) -> Frame:
    """The first frame of a group, with the highest χ² of them all."""
    values = [value for index in group if (value := stack.frames[index].chi_square) is not None]
    return replace(stack.frames[group[0]], chi_square=max(values, default=None))


def _log(pixels: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(pixels, np.finfo(np.float32).tiny))
