"""A simulated scanner: any protocol as readouts and a header, and the way back to images."""

import numpy as np

import recon_core
from adapters.images.kspace import unpack
from adapters.mrd import readouts
from adapters.mrd.header.writer import header_xml, limit
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.reader import read_scan
from adapters.mrd.readouts import HEAD, LINE, PARTITION
from recon_core.finishing import stacks_of


def flag(number):
    return 1 << (number - 1)


def measure(kspace, mask=None, *, flags=0, centres=None, placement=None, columns=None, **counters):
    """Readouts of `kspace` [coils, (partitions,) lines, samples], in linear order.

    `mask` is [lines] or [partitions, lines], `centres` are the counters of the centre line and
    partition, `placement` is position, read, phase and slice direction; `columns` cuts the echo.
    """
    kspace = kspace if kspace.ndim == 4 else kspace[:, None]
    coils, depth, height, width = kspace.shape
    z, y = np.nonzero(np.broadcast_to(True if mask is None else mask, (depth, height)))
    centre_line, centre_partition = centres or (height // 2, depth // 2)
    kept = range(width)[columns or slice(None)]
    heads = np.zeros(len(y), HEAD)
    heads["idx"][LINE] = y - height // 2 + centre_line
    heads["idx"][PARTITION] = z - depth // 2 + centre_partition
    for name, value in counters.items():
        heads["idx"][name] = value
    heads["flags"] = np.broadcast_to(flags, (depth, height))[z, y]
    heads["number_of_samples"], heads["center_sample"] = len(kept), width // 2 - kept.start
    heads["active_channels"], heads["sample_time_us"] = coils, 5
    placement = np.vstack([np.zeros(3), np.eye(3)]) if placement is None else placement
    heads["position"], heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = placement
    return MemoryScan(b"", heads, list(kspace[:, z, y, kept.start : kept.stop].swapaxes(0, 1)))


def at(height):
    return np.vstack([[0, 0, height], np.eye(3)])


def noise_readouts(mixing, count=32, samples=128, dwell=5, seed=0):
    """Noise whose covariance is `mixing` times its adjoint."""
    shape = (count, len(mixing), samples, 2)
    white = np.random.default_rng(seed).standard_normal(shape).view(complex)[..., 0] / 2**0.5
    heads = np.zeros(count, HEAD)
    heads["flags"], heads["sample_time_us"] = readouts.NOISE, dwell
    heads["number_of_samples"], heads["active_channels"] = samples, len(mixing)
    return MemoryScan(b"", heads, list((mixing @ white).astype(np.complex64)))


def space(matrix, fov=None):
    """x, y and perhaps z. Pixels are 2 mm, and a slice is 5 mm, unless `fov` says otherwise."""
    fov = fov or [2 * size for size in matrix]
    return {
        "matrixSize": dict(zip("xyz", (*matrix, 1), strict=False)),
        "fieldOfView_mm": dict(zip("xyz", (*fov, 5), strict=False)),
    }


def encoding(encoded, recon=None, *, lines=None, partitions=None, factor=None, mode=None, **limits):
    """`lines` and `partitions` are minimum, maximum and centre, and `limits` are counts."""
    size = encoded["matrixSize"]
    return {
        "encodedSpace": encoded,
        "reconSpace": recon or encoded,
        "encodingLimits": {
            "kspace_encoding_step_1": limit(*lines or (0, size["y"] - 1, size["y"] // 2)),
            "kspace_encoding_step_2": limit(*partitions or (0, size["z"] - 1, size["z"] // 2)),
            **{name: limit(0, count - 1, 0) for name, count in limits.items()},
        },
        "trajectory": "cartesian",
        "parallelImaging": {
            "accelerationFactor": factor
            and {f"kspace_encoding_step_{n + 1}": value for n, value in enumerate(factor)},
            "calibrationMode": mode,
        },
    }


def scan_of(parts, encoding, vendor=None, **sections):
    parts = parts if isinstance(parts, list) else [parts]
    tree = {"acquisitionSystemInformation": {"systemVendor": vendor}, "encoding": encoding}
    heads = np.concatenate([part.heads for part in parts])
    return MemoryScan(header_xml(tree | sections), heads, [d for part in parts for d in part.data])


class Series:
    """One layout of an acquisition."""

    def __init__(self, acquisition, contrast):
        self.measurements, self.contrast = acquisition.measurements, contrast
        self.is_3d, self.mask = acquisition.is_3d, acquisition.mask
        layout = self.measurements.layouts[contrast]
        self.label, self.frames = layout.label, layout.frames

    @property
    def kspace(self):
        return unpack(self.measurements, self.contrast)


def series_of(scan):
    return [Series(a, n) for a in scan.acquisitions() for n in range(a.measurements.contrasts)]


def only_series(raw, **options):
    (series,) = series_of(read_scan([raw], **options))
    return series


def stacks_from(measurements, method="sense"):
    return stacks_of(measurements, recon_core.reconstruct(measurements, method))


def frames_of(series, method="sense"):
    return np.abs(stacks_from(series.measurements, method)[series.contrast].pixels)


def error(found, truth):
    """Relative, after the best common scale."""
    assert found.shape == truth.shape
    scale = np.vdot(found, truth) / np.vdot(found, found)
    return np.linalg.norm(scale * found - truth) / np.linalg.norm(truth)
