"""Raw scans of each kind, made from fully sampled k-space [slices, coils, side, side].

Noise is σ as a share of bright tissue, as an image would have it with every line measured.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.mrd import readouts
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.readouts import PARTITION
from recon_core.physics import nufft
from recon_core.physics.fourier import to_image, to_kspace
from recon_core.types import ComplexArray
from tests.adapters.mrd import sequences
from tests.adapters.mrd.phantoms import centre, lattice, noisy, positions
from tests.adapters.mrd.scanner import at, encoding, measure, scan_of, space

Array = NDArray[Any]
REFERENCE_LINES, SLICE_MM, GOLDEN_DEG = 24, 5, 111.24611797
B_VALUE, VENC = 1000, 100


def weighted(kspace: ComplexArray, factor: Array) -> ComplexArray:
    """Of the object times `factor`."""
    return to_kspace(to_image(kspace) * factor).astype(np.complex64)


def disc(side: int, row: float, column: float, radius: float) -> Array:
    """The squared distance from a point in radii, so under 1 inside. Lengths are in views."""
    rows, columns = positions((side, side))
    return ((rows - row) ** 2 + (columns - column) ** 2) / radius**2


def epi(volumes: Sequence[ComplexArray], noise: float, step: int, **sections: object) -> MemoryScan:
    """Single shots with ramps, navigators, 6/8 partial Fourier and an EPI reference scan."""
    slices, _, _, side = volumes[0].shape
    lines = np.flatnonzero(lattice(side, step) & (np.arange(side) >= side // 4))
    central, parts = np.flatnonzero(centre(side, REFERENCE_LINES)), []
    shots = [(volumes[0], central, {"flags": readouts.CALIBRATION})]
    shots += [(volume, lines, {"repetition": n}) for n, volume in enumerate(volumes)]
    for volume, train, counters in shots:
        for index, kspace in enumerate(volume):
            measured = noisy(kspace, noise, len(parts))
            parts += sequences.epi_shot(
                measured, train, slice=index, z_mm=SLICE_MM * index, **counters
            )
    limits = (int(lines[0]), side - 1, side // 2)
    header = sequences.epi_encoding(
        side, side, factor=(step, 1), mode="separate", lines=limits, slice=slices
    )
    return scan_of(parts, header, **sections)


def diffusion(kspace: ComplexArray, noise: float, adc: Array, directions: int) -> MemoryScan:
    """b = 0, then so many directions, at twofold acceleration. Each shot has a phase of its own."""
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(directions, 3))
    table = [(0, (0, 0, 0))] + [(B_VALUE, tuple(a / np.linalg.norm(a))) for a in axes]
    phases = np.tensordot(rng.uniform(-3, 3, (directions, 2)), positions(adc.shape), 1)
    phases += rng.uniform(-3, 3, (directions, 1, 1))
    volumes = [kspace, *(weighted(kspace, np.exp(1j * p - B_VALUE * adc)) for p in phases)]
    return epi(volumes, noise, 2, sequenceParameters=sequences.diffusion_table(table))


def cine(image_at: Callable[[float], Array], noise: float, step: int, frames: int) -> MemoryScan:
    """Of one slice with 8 coils, in beats that differ by up to 10%. Each measures six lines."""
    lines = np.flatnonzero(lattice(len(image_at(0)), step, 16))
    segments = np.array_split(lines, len(lines) // 6)
    lengths = np.random.default_rng(0).integers(23 * frames, 25 * frames, len(segments))
    lengths[-1] = np.median(lengths[:-1])
    beats = list(zip(lengths, segments, strict=True))
    scan = sequences.gated_cine(lambda share, _: image_at(share), beats, frames=frames, coils=8)
    scan.data[:] = noisy(np.array(scan.data), noise)
    return scan


def flow(kspace: ComplexArray, noise: float, step: int, velocity: Array) -> MemoryScan:
    side, encoded = kspace.shape[-1], weighted(kspace, np.exp(1j * np.pi * velocity / VENC))
    mask = lattice(side, step, REFERENCE_LINES)
    parts = [measure(noisy(k[0], noise, n), mask, set=n) for n, k in enumerate((kspace, encoded))]
    header = encoding(space((side, side)), factor=(step, 1), mode="embedded", set=2)
    return scan_of(parts, header, **sequences.user_parameters(VENC_0=VENC))


def multiband(
    kspace: ComplexArray, noise: float, step: int, reference: ComplexArray | None = None
) -> MemoryScan:
    """All slices at once, shifted evenly, with a reference scan of each."""
    bands, _, _, side = kspace.shape
    turns = np.outer(np.arange(bands), np.arange(side) - side // 2) / (bands * step)
    collapsed = (kspace * np.exp(-2j * np.pi * turns)[:, None, :, None]).sum(0)
    central, flags = centre(side, REFERENCE_LINES), readouts.CALIBRATION
    parts = [
        measure(noisy(band, noise, 1 + n), central, flags=flags, placement=at(40 * n), slice=n)
        for n, band in enumerate(kspace if reference is None else reference)
    ]
    parts.append(measure(noisy(collapsed, noise), lattice(side, step)))
    return scan_of(parts, encoding(space((side, side)), factor=(step, 1), mode="separate"))


def golden_spokes(side: int) -> Array:
    """A quarter as many as the matrix has lines, which is a sixth of full sampling."""
    return sequences.spokes(GOLDEN_DEG * np.arange(side // 4), side)


def spiral_arms(side: int) -> Array:
    """16 arms, which sample the centre fully and the rest at a third."""
    radii = np.linspace(0, 1, side**2 // 20) ** 0.6
    turns = side / 96 * (radii + 2 * np.minimum(radii, REFERENCE_LINES / side))
    k = radii / 2 * np.exp(2j * np.pi * (turns + np.arange(16)[:, None] / 16))
    return np.stack([k.real, k.imag], 2)


def samples_at(kspace: ComplexArray, noise: float, points: Array) -> ComplexArray:
    """[slices, coils, readouts, samples]. Twofold oversampling raises each one's noise by √2."""
    flat = np.float32(kspace.shape[-1] * points[..., ::-1]).reshape(-1, 2)
    samples = nufft.to_points(to_image(kspace), flat)
    return noisy(samples.reshape(*kspace.shape[:2], *points.shape[:2]), noise * 2**0.5)


def off_grid(samples: ComplexArray, points: Array, side: int, is_stack: bool = False) -> MemoryScan:
    """The first axis of the samples counts slices, or the partitions of a stack."""
    parts = [measure(each) for each in samples]
    for index, part in enumerate(parts):
        part.heads["idx"][PARTITION if is_stack else "slice"] = index
        part.heads["position"][:, 2] = 0 if is_stack else SLICE_MM * index
    count = {"depth" if is_stack else "slice": len(parts)}
    header = sequences.off_grid_encoding(side, len(points), "other", **count)
    return sequences.Traced(scan_of(parts, header), np.tile(points, (len(parts), 1, 1)))
