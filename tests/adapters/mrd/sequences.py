"""Simulated EPI, gated cine and diffusion, from the signal equation."""

import numpy as np

from adapters.mrd import readouts
from adapters.mrd.header.writer import limit
from adapters.mrd.io.raw import MemoryScan
from tests.adapters.mrd.phantoms import coil_kspace
from tests.adapters.mrd.scanner import at, encoding, measure, scan_of, space

RAMP_US, FLAT_US = 120, 200


def epi_encoding(width, height, ramps=True, **options):
    """As the Siemens EPI style sheet writes it: without the twofold oversampling."""
    times = {"rampUpTime": RAMP_US, "flatTopTime": FLAT_US, "rampDownTime": RAMP_US}
    description = {
        "identifier": "ConventionalEPI",
        "userParameterLong": [{"name": n, "value": v} for n, v in times.items() if ramps],
        "userParameterDouble": {"name": "dwellTime", "value": 200 / width},
    }
    described = {"trajectory": "epi", "trajectoryDescription": description}
    return encoding(space((width, height)), **options) | described


def readout_positions(width, ramps):
    """By summing the gradient in small steps. Also the positions if the top never ended."""
    if not ramps:
        return [(np.arange(2 * width) - width + 0.5) / 2] * 2
    total = 2 * RAMP_US + FLAT_US
    ticks = np.linspace(-total / 2, total / 2, 44_001)
    area = np.cumsum(np.minimum(1, (total / 2 - np.abs(ticks)) / RAMP_US)) * total / 44_000
    area -= area[22_000]
    times = (np.arange(2 * width) - width + 0.5) * 200 / width
    scale = width / (2 * np.interp(200, ticks, area))
    return scale * np.interp(times, ticks, area), scale * times


def epi_shot(kspace, lines, *, ghost=(0.7, 0.2), ramps=True, navigators=True, x_mm=0, **options):
    """One train through `lines` of `kspace` [coils, lines, samples], as a list of parts.

    `ghost` is the phase of the forward against the reversed lines: offset, and slope per pixel.
    """
    _, height, width = kspace.shape
    columns = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(kspace, 2), norm="ortho"), 2)
    x, (k, k_flat) = np.arange(width) - width // 2, readout_positions(width, ramps)
    placement = at(options.pop("z_mm", 0))
    placement[0, 0], flags = x_mm, options.pop("flags", 0)
    train = [(height // 2, sign, readouts.AUXILIARY) for sign in (-1, 1, -1) if navigators]
    train += [(line, 1 - 2 * (n % 2), flags) for n, line in enumerate(lines)]
    waves = {sign: np.exp(-2j * np.pi * sign * np.outer(x, k) / width) for sign in (-1, 1)}
    parts = []
    for line, sign, bits in train:
        profile = columns[:, line] * np.exp(0.5j * sign * (ghost[0] + ghost[1] * x))
        data = profile @ waves[sign] / width**0.5
        data *= np.exp(2j * np.pi * sign * x_mm / (2 * width) * (k - k_flat))
        bits |= readouts.REVERSE if sign < 0 else 0
        data = data[:, None].astype(np.complex64)
        parts.append(measure(data, flags=bits, centres=(line, 0), placement=placement, **options))
    return parts


def diffusion_table(weightings, counter="repetition"):
    entries = [
        {"gradientDirection": dict(zip(("rl", "ap", "fh"), direction, strict=True)), "bvalue": b}
        for b, direction in weightings
    ]
    return {"diffusionDimension": counter, "diffusion": entries}


def gated_cine(image_at, beats, *, frames=10, coils=2, sets=1, **parameters):
    """`beats` are each a length in ticks, and lines. `image_at(share, set)` is the truth."""
    parts, clock = [], 1000
    for length, lines in beats:
        for number, since in enumerate(range(0, length, 4)):
            turn, set_index = divmod(number, sets)
            kspace = coil_kspace(image_at(since / length, set_index), coils)
            mask = np.arange(kspace.shape[1]) == lines[turn % len(lines)]
            parts.append(measure(kspace, mask, phase=turn // len(lines), set=set_index))
            parts[-1].heads["acquisition_time_stamp"] = clock + since
            parts[-1].heads["physiology_time_stamp"][:, 0] = since
        clock += length
    header = encoding(space(kspace.shape[:0:-1]))
    header["encodingLimits"]["phase"] = limit(0, 11, 0)
    return scan_of(parts, header, **user_parameters(RetroGatedImages=frames, **parameters))


def user_parameters(**values):
    named = [{"name": name, "value": value} for name, value in values.items()]
    return {"userParameters": {"userParameterLong": named}}


class Traced(MemoryScan):
    """With a trajectory [samples, dimensions] for each readout."""

    def __init__(self, scan, points):
        super().__init__(scan.xml, scan.heads, scan.data)
        self.points = [np.asarray(each, np.float32) for each in points]
        self.heads["trajectory_dimensions"] = [each.shape[1] for each in self.points]

    def records(self, rows):
        samples = [data for _, data in super().records(rows)]
        return [(self.points[row].ravel(), data) for row, data in zip(rows, samples, strict=True)]

    def take(self, rows):
        return Traced(super().take(rows), [self.points[row] for row in rows])


def spokes(degrees, size):
    """[spokes, samples, 2] as x and y in cycles per pixel, twofold oversampled."""
    angles, radii = np.radians(degrees), np.arange(-size, size) / (2 * size)
    return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)[:, None]


def spiral(arms, size):
    radii = np.linspace(0, 1, 5 * size**2 // (4 * arms)) ** 0.5
    k = radii / 2 * np.exp(2j * np.pi * (radii * size / 2 + np.arange(arms)[:, None]) / arms)
    return np.stack([k.real, k.imag], 2)


def off_grid(kspace, points, **options):
    """Readouts at `points` of a square `kspace` [coils, lines, samples], by the direct sum."""
    size, axes = kspace.shape[1], (1, 2)
    images = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, axes), norm="ortho"), axes)
    along_x, along_y = np.exp(-2j * np.pi * points.T[..., None] * (np.arange(size) - size // 2))
    data = np.einsum("cyx,srx,sry->crs", images, along_x, along_y, optimize=True) / size
    return measure(data.astype(np.complex64), **options)


def off_grid_encoding(size, count, trajectory="radial", depth=1, **options):
    header = encoding(space((size, size, depth)), lines=(0, count - 1, 0), **options)
    return header | {"trajectory": trajectory}
