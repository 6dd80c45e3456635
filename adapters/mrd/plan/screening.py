"""Looking at every readout before it is used: empty ones, RF spikes and dead channels."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from adapters.mrd.io.raw import Amended, Readouts
from adapters.mrd.plan.checks import measure_power, require_one_length
from adapters.mrd.plan.grid import centre_sample, kept_samples
from adapters.mrd.plan.source import Indices, Source
from adapters.mrd.readouts import (
    LINE,
    PARTITION,
    REVERSE,
    Heads,
    Rows,
    by_image,
    has,
)
from adapters.scan import RefusedError
from recon_core.types import ComplexArray

Power = NDArray[np.float64]
"""[readouts, samples], summed over the coils."""
# A spike has this many times the power of all that lies around it and around its mirror image in
# k-space. Where the mirror image was not measured, more is asked of it.
_SPIKE_RATIO, _UNMIRRORED_RATIO = 25, 200
# Relative to the centre's power. A weaker spike's stripes stay under 0.1% of the mean intensity.
_MIN_SPIKE_POWER = 1e-6
_NEAR, _NEAR_MIRROR = 2, 4
_MAX_SPIKES, _MAX_SPIKE_SAMPLES = 64, 16
# A channel's power at the centre of k-space, relative to its power far out.
_DEAD_RATIO, _LIVE_RATIO = 4, 100
_IMAGES_FOR_CHANNELS = 32


def screen(source: Source, find_spikes: bool = True) -> Source:
    """Without the readouts that hold only zeros, and without spikes, which only a grid shows."""
    raw, heads = source.raw, source.raw.heads
    images = by_image(heads, source.rows)
    watched = range(0, len(images), -(-len(images) // _IMAGES_FOR_CHANNELS))
    patches: dict[int, ComplexArray] = {}
    empty, levels = [], []
    for index, rows in enumerate(images + by_image(heads, source.reference)):
        require_one_length(heads, rows)
        rows = rows[np.lexsort([heads["idx"][name][rows] for name in (LINE, PARTITION, "average")])]
        power = measure_power(raw, rows)
        measured = power.any(1)
        empty.append(rows[~measured])
        if measured.any():
            rows, power = rows[measured], power[measured]
            if not power[:, kept_samples(heads[rows[0]])].all():
                source = source.noting(has_zero_samples=True)
            if find_spikes:
                patches |= _repair_spikes(source, rows, power)
            if index in watched:
                levels.append(_channel_levels(Amended(heads, raw, patches), rows, power))
    if len(zeros := np.concatenate(empty)):
        source = source.noting(
            f"{len(zeros)} readouts hold only zeros, and count as not measured",
            rows=np.setdiff1d(source.rows, zeros),
            reference=np.setdiff1d(source.reference, zeros),
        )
    if not len(source.rows):
        raise RefusedError("the image readouts hold only zeros")
    if patches:
        source = source.noting(_spike_note(heads, list(patches)), raw=Amended(heads, raw, patches))
    return _with_dead_channels(source, np.array(levels)) if levels else source


def _repair_spikes(source: Source, rows: Rows, power: Power) -> dict[int, ComplexArray]:
    """New samples for each of one image's readouts that has a spike. `rows` are in line order."""
    if len(rows) <= 2 * _NEAR:
        return {}
    heads = source.raw.heads[rows]
    reverse = has(heads["flags"], REVERSE)
    power[reverse] = power[reverse, ::-1]
    around = np.zeros_like(power)
    for step in range(1, _NEAR + 1):
        np.maximum(around[step:], power[:-step], out=around[step:])
        np.maximum(around[:-step], power[step:], out=around[:-step])
    # No spike is strong in two lines at once, so this finds the echo.
    row, sample = divmod(int(np.minimum(power, around).argmax()), power.shape[1])
    start = max(0, row - _NEAR)
    row = start + int(power[start : row + _NEAR + 1, sample].argmax())
    floor = _MIN_SPIKE_POWER / _SPIKE_RATIO * power[row, sample] + np.finfo(np.float32).tiny
    suspects = np.flatnonzero((power > _SPIKE_RATIO * (around + floor)).any(1))
    around = ndimage.maximum_filter1d(around[suspects], 2 * _NEAR + 1, axis=1)
    ratios = power[suspects] / (around + floor)

    cells = np.stack([heads["idx"][LINE], heads["idx"][PARTITION]], 1).astype(np.intp)
    stated = [*map(source.encoding.centre, (LINE, PARTITION)), centre_sample(heads[0])]
    centres = np.array([[*cells[row], sample], stated])
    patches = {}
    for suspect in np.argsort(-ratios.max(1))[:_MAX_SPIKES]:
        index, ratio = suspects[suspect], ratios[suspect]
        spikes = np.zeros(len(ratio), bool)
        for sample in np.argsort(-ratio)[:_MAX_SPIKE_SAMPLES]:
            if ratio[sample] > _SPIKE_RATIO:
                spikes[sample] = _is_spike(power, cells, centres, index, sample, ratio[sample])
        if spikes.any():
            # The receiver's filter gives a spike tails.
            damaged = ndimage.binary_dilation(spikes, iterations=_NEAR, mask=ratio > 2)
            power[index, damaged] = 0
            missing = np.flatnonzero(damaged[::-1] if reverse[index] else damaged)
            alike = np.flatnonzero(reverse == reverse[index])
            others = rows[alike[np.argsort(np.abs(alike - index))[1 : 1 + 4 * _NEAR]]]
            patches[int(rows[index])] = _interpolated(source.raw, rows[index], others, missing)
    return patches


def _is_spike(
    power: Power, cells: Indices, centres: Indices, index: int, sample: int, ratio: float
) -> bool:
    """A periodic object has sharp peaks too, but in pairs about the centre of k-space.

    `centres` are the measured and the stated one, each as line, partition and sample.
    """

    def window(about: int, reach: int) -> slice:
        return slice(max(0, about - reach), max(0, about + reach + 1))

    steps = np.diff(np.unique(cells[:, 0])).astype(float)
    reach = max(_NEAR_MIRROR, 2 * int(np.median(steps))) if len(steps) else _NEAR_MIRROR
    mirrored = []
    for *cell, middle in centres:
        opposite = np.abs(cells + cells[index] - 2 * np.array(cell)).max(1) <= reach
        mirrored.append(power[opposite, window(2 * middle - sample, _NEAR_MIRROR)].max(initial=0))
    if not mirrored[0] and ratio <= _UNMIRRORED_RATIO:
        return False
    near = np.abs(cells - cells[index]).max(1) <= _NEAR
    near[index] = False
    beside = power[near, window(sample, _NEAR)].max(initial=0)
    along = np.median(power[index, window(sample, _MAX_SPIKE_SAMPLES)])
    return bool(power[index, sample] > _SPIKE_RATIO * max(beside, along, *mirrored))


def _interpolated(raw: Readouts, row: int, others: Rows, missing: Indices) -> ComplexArray:
    """The readout, with the values at `missing` that put least signal where `others` have none."""
    (data,) = raw.samples(np.array([row]))
    data[:, missing] = 0
    if not len(others):
        return data
    profiles = np.median(np.abs(fft.fft(raw.samples(others).astype(complex))) ** 2, axis=0)
    profiles = ndimage.uniform_filter1d(profiles, max(1, data.shape[1] // 16), mode="wrap")
    waves = np.exp(-2j * np.pi * np.outer(fft.fftfreq(data.shape[1]), missing))
    for channel, profile in zip(data, profiles, strict=True):
        if profile.max() > 0:
            weights = (profile / profile.max() + 1e-4) ** -0.5
            projection = weights * fft.fft(channel.astype(complex))
            channel[missing] = np.linalg.lstsq(weights[:, None] * waves, -projection)[0]
    return data


def _spike_note(heads: Heads, rows: list[int]) -> str:
    slices = np.unique(heads["idx"]["slice"][rows]).astype(int) + 1
    readouts = "1 readout" if len(rows) == 1 else f"{len(rows)} readouts"
    where = f"slice {slices[0]}" if len(slices) == 1 else f"slices {', '.join(map(str, slices))}"
    return f"RF spikes were removed from {readouts}, in {where}"


def _channel_levels(raw: Readouts, rows: Rows, power: Power) -> NDArray[np.float64]:
    """Each channel's power at the centre of one image's k-space and far from it, [2, channels]."""
    order = np.argsort(power.max(1))
    peak = int(power[order[-1]].argmax())
    if has(raw.heads["flags"][rows[order[-1]]], REVERSE):
        peak = power.shape[1] - 1 - peak
    strong, weak = (
        np.abs(raw.samples(rows[part])).astype(float) ** 2 for part in (order[-3:], order[:3])
    )
    return np.array(
        [strong[..., max(0, peak - 2) : peak + 3].mean((0, 2)), np.median(weak, (0, 2))]
    )


def _with_dead_channels(source: Source, levels: NDArray[np.float64]) -> Source:
    """A dead channel has no echo above its noise, while most of the others have a clear one."""
    central, outer = levels.mean(0)
    if np.mean(central > _LIVE_RATIO * outer) < 0.25:
        return source
    names = source.header.coil_names
    if len(names) != source.coils:
        names = tuple(f"channel {index + 1}" for index in range(source.coils))
    dead = tuple(names[index] for index in np.flatnonzero(central <= _DEAD_RATIO * outer))
    if not dead:
        return source
    note = f"{len(dead)} of {source.coils} channels carry no signal: {', '.join(dead)}"
    return source.noting(note, dead_channels=dead)
