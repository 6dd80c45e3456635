"""Sampling masks, centred. Line masks are [lines]; the others are [phase, readout]."""

import numpy as np
from numpy.typing import NDArray

from recon_core.physics.fourier import centre
from recon_core.physics.sampling import Mask
from recon_core.simulation.fields import Rng


def calibration_lines(lines: int, acceleration: float) -> int:
    """8% of the lines at 4× and 4% at 8×, as is customary, but at least 12."""
    return max(12, round(0.32 * lines / acceleration))


def uniform_lines(lines: int, acceleration: int, calibration: int, shift: int = 0) -> Mask:
    """Evenly spaced lines, and the calibration lines on top."""
    mask = (np.arange(lines) - lines // 2 + shift) % acceleration == 0
    mask[centre(lines, calibration)] = True
    return mask


def gaussian_lines(
    rng: Rng, lines: int, acceleration: float, calibration: int, width: float = 1 / 6
) -> Mask:
    """The calibration lines, filled up by a Gaussian draw whose σ is `width` of the lines."""
    mask = np.zeros(lines, bool)
    mask[centre(lines, calibration)] = True
    return _fill_up(rng, mask, _bell(lines, width), acceleration)


def gaussian_points(
    rng: Rng, shape: tuple[int, int], acceleration: float, calibration: int, width: float = 1 / 6
) -> Mask:
    """A square calibration block, filled up by a 2D Gaussian draw."""
    mask = np.zeros(shape, bool)
    mask[centre(shape[0], calibration), centre(shape[1], calibration)] = True
    return _fill_up(rng, mask, np.outer(*(_bell(size, width) for size in shape)), acceleration)


def random_lines(rng: Rng, lines: int, acceleration: int, calibration: int) -> Mask:
    """Any of the line masks that scanners and studies use, now and then with partial Fourier."""
    if rng.random() < 0.5 or not calibration:
        shift = int(rng.integers(acceleration)) * (rng.random() < 0.3)
        mask = uniform_lines(lines, acceleration, calibration, shift)
    else:
        width = rng.choice((rng.uniform(0.12, 0.22), 2.0), p=(0.85, 0.15))
        mask = gaussian_lines(rng, lines, acceleration, calibration, width)
    if rng.random() < (0.5 if acceleration <= 2 else 0.05):
        mask &= _partial_fourier(rng, lines)
    return mask


def random_points(rng: Rng, shape: tuple[int, int], acceleration: int, embedded: bool) -> Mask:
    """A Gaussian draw, spokes, spirals, lines with an asymmetric echo or a CAIPIRINHA lattice."""
    kind, calibration = rng.random(), int(rng.integers(6, 20)) * embedded
    if kind < 0.3 and embedded:
        return gaussian_points(rng, shape, acceleration, calibration, rng.uniform(0.12, 0.3))
    if kind < 0.6 and embedded:
        return _arms(rng, shape, acceleration)
    if kind < 0.77:
        lines = random_lines(rng, shape[0], min(acceleration, 4), calibration)
        return np.outer(lines, _partial_fourier(rng, shape[1]))
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    across = int(rng.choice([n for n in (1, 2, 3) if acceleration % n == 0]))
    down = acceleration // across
    mask = (columns % across == 0) & ((rows + columns // across * rng.integers(down)) % down == 0)
    mask[centre(shape[0], calibration), centre(shape[1], calibration)] = True
    if rng.random() < 0.4:
        mask &= (rows / shape[0] - 0.5) ** 2 + (columns / shape[1] - 0.5) ** 2 <= 0.25
    return mask


def random_frame_lines(
    rng: Rng, frames: int, lines: int, acceleration: int, calibration: int
) -> Mask:
    """[frames, lines]: the same lines in each frame, interleaved ones, or a new draw for each."""
    kind = rng.random()
    if frames == 1 or kind < 0.3:
        return np.tile(random_lines(rng, lines, acceleration, calibration), (frames, 1))
    if kind < 0.58:
        if frames >= acceleration and rng.random() < 0.65:
            calibration = 0  # The frames' mean has them.
        stride = int(rng.choice([n for n in (1, 1, -1, 3) if np.gcd(n, acceleration) == 1]))
        shifts = stride * np.arange(frames) + rng.integers(acceleration)
        return np.stack([uniform_lines(lines, acceleration, calibration, n) for n in shifts])
    width, calibration = rng.uniform(0.13, 0.25), max(calibration, 4)
    draws = (gaussian_lines(rng, lines, acceleration, calibration, width) for _ in range(frames))
    return np.stack(list(draws))


def _arms(rng: Rng, shape: tuple[int, int], acceleration: int) -> Mask:
    """The grid points nearest to radial spokes or to spiral arms. They leave the same streaks."""
    side, twist = max(shape), rng.uniform(2, 20) * (rng.random() < 0.4)
    arms = max(round(3.3 * side / acceleration / np.hypot(1, twist / 2)), 3)
    turn = 2 * np.pi / arms if rng.random() < 0.5 else np.pi * (3 - 5**0.5)
    radius = np.linspace(0, 0.5, round(side * (1 + twist)))
    angle = rng.uniform(0, 7) + turn * np.arange(arms)[:, None] + 2 * twist * radius
    rows, columns = (
        np.round(size * radius * wave(angle)).astype(int) % size
        for size, wave in zip(shape, (np.sin, np.cos), strict=True)
    )
    mask = np.zeros(shape, bool)
    mask[rows, columns] = True
    return np.fft.fftshift(mask)


def _partial_fourier(rng: Rng, size: int) -> Mask:
    window = np.arange(size) >= size * rng.uniform(0.1, 0.35)
    return window if rng.random() < 0.5 else window[::-1]


def _bell(size: int, width: float) -> NDArray[np.float64]:
    return np.exp(-0.5 * ((np.arange(size) - size // 2) / (width * size)) ** 2)


def _fill_up(rng: Rng, mask: Mask, density: NDArray[np.float64], acceleration: float) -> Mask:
    odds = (density * ~mask).ravel()
    count = round(mask.size / acceleration) - mask.sum()
    if count > 0:
        mask.flat[rng.choice(mask.size, count, replace=False, p=odds / odds.sum())] = True
    return mask
