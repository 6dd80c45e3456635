"""The two tile transforms of Winograd's F(4 × 4, 3 × 3), as compiled loops.

In torch each would be several passes over memory, which cost as much as the method saves. The
loops hold no lock, take any size, and run over the channels, which are last.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
TWO, FOUR, EIGHT = np.float32(2), np.float32(4), np.float32(8)


def _compiled(function: Callable[..., None]) -> Any:
    options: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # This user may write nowhere, so each process compiles for itself.
        return numba.njit(function, **options)


@numba.njit(inline="always")
def _spectrum(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    """B^T along one axis."""
    p, q, r, s = e - FOUR * c, d - FOUR * b, e - c, TWO * (d - b)
    return FOUR * (a - c) + r, p + q, p - q, r + s, r - s, FOUR * (b - d) + (f - d)


@numba.njit(inline="always")
def _pixels(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    """A^T along one axis."""
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + TWO * s, p + FOUR * r, q + EIGHT * s + f


@_compiled
def to_spectra(images: Floats, first: int, spectra: Floats) -> None:
    """Fill `spectra` [6, 6, rows, columns, channels] from [batch, height, width × channels].

    The rows of tiles are counted through the whole batch, and begin at `first`.
    """
    _, height, length = images.shape
    _, _, rows, columns, channels = spectra.shape
    outside = np.zeros(length, np.float32)
    lines = np.zeros((6, (4 * columns + 2) * channels), np.float32)
    t0, t1, t2 = lines[0, channels:], lines[1, channels:], lines[2, channels:]
    t3, t4, t5 = lines[3, channels:], lines[4, channels:], lines[5, channels:]
    for row in range(rows):
        index, y = divmod(first + row, (height + 3) // 4)
        image, y = images[index], 4 * y
        a = image[y - 1] if y else outside
        b = image[y]
        c = image[y + 1] if y + 1 < height else outside
        d = image[y + 2] if y + 2 < height else outside
        e = image[y + 3] if y + 3 < height else outside
        f = image[y + 4] if y + 4 < height else outside
        for k in range(length):
            t0[k], t1[k], t2[k], t3[k], t4[k], t5[k] = _spectrum(a[k], b[k], c[k], d[k], e[k], f[k])
        for i in range(6):
            line = lines[i].reshape(-1, channels)
            for j in range(columns):
                v = line[4 * j :]
                for k in range(channels):
                    found = _spectrum(v[0, k], v[1, k], v[2, k], v[3, k], v[4, k], v[5, k])
                    for n in range(6):
                        spectra[i, n, row, j, k] = found[n]


@_compiled
def to_images(spectra: Floats, first: int, gain: Floats, bias: Floats, images: Floats) -> None:
    """Fill rows of `images` [batch, rows, 4, columns, 4, channels], from `first` on.

    `spectra` is [6, 6, rows, columns × channels], and `gain` and `bias` are [batch, channels].
    """
    _, rows, _, columns, _, channels = images.shape
    lines = np.empty((4, 6, columns * channels), np.float32)
    v, s = lines.reshape(4, 6, columns, channels), spectra
    for row in range(spectra.shape[2]):
        index, y = divmod(first + row, rows)
        image, gains, biases = images[index, y], gain[index], bias[index]
        for j in range(6):
            for k in range(columns * channels):
                lines[0, j, k], lines[1, j, k], lines[2, j, k], lines[3, j, k] = _pixels(
                    s[0, j, row, k], s[1, j, row, k], s[2, j, row, k],
                    s[3, j, row, k], s[4, j, row, k], s[5, j, row, k],
                )  # fmt: skip
        for i in range(4):
            for j in range(columns):
                for k in range(channels):
                    found = _pixels(
                        v[i, 0, j, k], v[i, 1, j, k], v[i, 2, j, k],
                        v[i, 3, j, k], v[i, 4, j, k], v[i, 5, j, k],
                    )  # fmt: skip
                    scale, shift = gains[k], biases[k]
                    for n in range(4):
                        image[i, j, n, k] = found[n] * scale + shift
