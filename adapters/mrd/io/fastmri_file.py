"""A fastMRI file, whose lines are already in place, presented as readouts."""

from xml.etree.ElementTree import Element, SubElement, tostring

import h5py
import numpy as np
from numpy.typing import NDArray

from adapters.mrd.header.elements import parse_xml
from adapters.mrd.header.writer import NAMESPACE, acceleration_of
from adapters.mrd.io.hdf5_file import member, read_xml, refusing_damage
from adapters.mrd.io.raw import RawScan, Record, record_of
from adapters.mrd.limits import Limits
from adapters.mrd.readouts import HEAD, LAST_IN_MEASUREMENT, LINE, Rows
from adapters.scan import RefusedError
from recon_core.types import ComplexArray

# No measured k-space compresses this well, however much of it was skipped.
_MAX_COMPRESSION = 200


class FastMriScan(RawScan):
    """`kspace` is [slices, coils, readout, phase], without the coil axis if there is one coil."""

    def __init__(self, file: h5py.File, limits: Limits) -> None:
        kspace = member(file, "kspace")
        if not isinstance(kspace, h5py.Dataset) or kspace.dtype.kind != "c":
            raise RefusedError("the fastMRI file's kspace is not a complex array")
        if kspace.ndim not in (3, 4) or not kspace.size:
            raise RefusedError(f"the fastMRI file's kspace has the unusable shape {kspace.shape}")
        self._kspace: h5py.Dataset = kspace
        slices, (samples, lines) = len(kspace), kspace.shape[-2:]
        coils = kspace.shape[1] if kspace.ndim == 4 else 1
        limits.check("matrix", max(samples, lines), f"a matrix of {samples} × {lines}")
        limits.check("coils", coils, f"a scan with {coils} coils")
        limits.check("images", slices, f"a scan of {slices} slices")
        limits.check("readouts", slices * lines, f"a scan of {slices * lines} readouts")
        limits.check("scan_gb", kspace.nbytes, "the scan's k-space")
        if kspace.nbytes > _MAX_COMPRESSION * kspace.id.get_storage_size():
            raise RefusedError("the fastMRI file claims more k-space than it stores")

        sampled = np.array([self._slice(index).any((0, 1)) for index in range(slices)])
        if not sampled.any():
            raise RefusedError("the fastMRI file's kspace is all zero")
        self.heads = np.zeros(sampled.sum(), HEAD)
        self.heads["idx"]["slice"], self.heads["idx"][LINE] = np.nonzero(sampled)
        self.heads["version"] = 1
        self.heads["number_of_samples"], self.heads["center_sample"] = samples, samples // 2
        self.heads["active_channels"] = self.heads["available_channels"] = coils
        self.heads["flags"][-1] = LAST_IN_MEASUREMENT
        self.xml = _describing(read_xml(member(file, "ismrmrd_header"), limits), samples, sampled)

    def _slice(self, index: int) -> ComplexArray:
        with refusing_damage():
            return self._kspace[index].reshape(-1, *self._kspace.shape[-2:])

    def records(self, rows: Rows) -> list[Record]:
        counters = self.heads["idx"][rows]
        slices = {index: self._slice(index) for index in set(counters["slice"].tolist())}
        return [record_of(slices[row["slice"]][..., row[LINE]]) for row in counters]


def _describing(xml: bytes, samples: int, sampled: NDArray[np.bool_]) -> bytes:
    """The header, changed to describe the stored array instead of the scanner's readouts."""
    root = parse_xml(xml)
    encoding = _at(root, "encoding")
    slices, size = sampled.shape
    lines = np.flatnonzero(sampled.any(0))
    for stale in [*encoding.findall("encodingLimits"), *encoding.findall("parallelImaging")]:
        encoding.remove(stale)
    values = {
        "encodedSpace/matrixSize/x": samples,
        "encodedSpace/matrixSize/y": size,
        "encodedSpace/matrixSize/z": 1,
        "encodingLimits/kspace_encoding_step_1/minimum": lines[0],
        "encodingLimits/kspace_encoding_step_1/maximum": lines[-1],
        "encodingLimits/kspace_encoding_step_1/center": size // 2,
        "encodingLimits/slice/minimum": 0,
        "encodingLimits/slice/maximum": slices - 1,
        "encodingLimits/slice/center": 0,
        "parallelImaging/accelerationFactor/kspace_encoding_step_1": acceleration_of(sampled),
        "parallelImaging/accelerationFactor/kspace_encoding_step_2": 1,
    }
    for path, value in values.items():
        _at(encoding, path).text = str(int(value))
    root.set("xmlns", NAMESPACE)
    return tostring(root, "utf-8")


def _at(element: Element, path: str) -> Element:
    for tag in path.split("/"):
        found = element.find(tag)
        element = SubElement(element, tag) if found is None else found
    return element
