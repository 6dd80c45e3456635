"""Writing k-space as the scan that a scanner would send."""

import numpy as np

from adapters.mrd import readouts
from adapters.mrd.header.writer import acceleration_of, header_xml, limit, sections
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.readouts import HEAD, LINE
from adapters.scan import Identity, Protocol, Scanner
from recon_core.types import ComplexArray

_DWELL_US = 5.0
_NOBODY, _NO_SCANNER, _NO_PROTOCOL = Identity(), Scanner(), Protocol()


def compose(
    kspace: ComplexArray,
    *,
    identity: Identity = _NOBODY,
    scanner: Scanner = _NO_SCANNER,
    protocol: Protocol = _NO_PROTOCOL,
    noise: ComplexArray | None = None,
    pixel_mm: float = 1.0,
    thickness_mm: float = 5.0,
) -> MemoryScan:
    """An axial 2D scan of `kspace` [slices, coils, phase, readout], without its lines of zeros.

    `noise` is [coils, samples] in the units of `kspace`, and becomes the first readout.
    """
    count, coils, height, width = kspace.shape
    sampled = np.asarray(kspace.any((1, 3)))
    lines, slices = np.nonzero(sampled.T)
    heads = np.zeros(len(lines), HEAD)
    heads["idx"][LINE], heads["idx"]["slice"] = lines, slices
    heads["number_of_samples"], heads["center_sample"] = width, width // 2
    heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = np.eye(3)
    heads["position"][:, 2] = (slices - (count - 1) / 2) * thickness_mm
    for index in np.unique(slices):
        rows = np.flatnonzero(slices == index)
        heads["flags"][rows[0]] |= readouts.FIRST_IN_SLICE
        heads["flags"][rows[-1]] |= readouts.LAST_IN_SLICE
    heads["flags"][-1] |= readouts.LAST_IN_MEASUREMENT
    data = [kspace[index, :, line] for index, line in zip(slices, lines, strict=True)]
    if noise is not None:
        heads = np.concatenate([np.zeros(1, HEAD), heads])
        heads["flags"][0], heads["number_of_samples"][0] = readouts.NOISE, noise.shape[1]
        data.insert(0, noise)
    heads["version"], heads["sample_time_us"] = 1, _DWELL_US
    heads["active_channels"] = heads["available_channels"] = coils
    heads["scan_counter"] = np.arange(len(heads))

    space = {
        "matrixSize": {"x": width, "y": height, "z": 1},
        "fieldOfView_mm": {"x": width * pixel_mm, "y": height * pixel_mm, "z": thickness_mm},
    }
    factor = acceleration_of(sampled)
    encoding = {
        "encodedSpace": space,
        "reconSpace": space,
        "encodingLimits": {
            "kspace_encoding_step_1": limit(0, height - 1, height // 2),
            "slice": limit(0, count - 1, 0),
        },
        "trajectory": "cartesian",
        "parallelImaging": {
            "accelerationFactor": {"kspace_encoding_step_1": factor, "kspace_encoding_step_2": 1},
            "calibrationMode": "embedded",
        },
    }
    return MemoryScan(header_xml(sections(identity, scanner, protocol, encoding)), heads, data)
