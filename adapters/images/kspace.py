"""Fully sampled k-space from MRD, fastMRI or npz files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from adapters.images.corpus import read_array
from adapters.mrd import scratch
from adapters.mrd.io.files import kind_of, open_file
from adapters.mrd.limits import Limits
from adapters.mrd.reader import read_scan
from adapters.scan import RefusedError
from recon_core.types import Cartesian, ComplexArray, Measurements

MIN_FILLED = 0.7  # An elliptical shutter leaves 0.79 of the rectangle.


@dataclass(frozen=True)
class FullSeries:
    """`label` sets it apart from the file's other series."""

    label: str
    subject: str
    anatomy: str
    measurements: Measurements


def holds_kspace(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or kind_of(path) is not None


def read_full_series(path: Path) -> Iterator[FullSeries]:
    """The file's series. Refuses one that is accelerated."""
    for series in _npz(path) if path.suffix.lower() == ".npz" else _raw(path):
        kspace = series.measurements.kspace
        if not all(_is_full(kspace[index]) for index in range(kspace.shape[0])):
            raise RefusedError("not fully sampled, so its true image is unknown")
        yield series


def _npz(path: Path) -> Iterator[FullSeries]:
    kspace = read_array(path, "kspace")
    if kspace.ndim not in (3, 4) or not kspace.size or not np.iscomplexobj(kspace):
        raise RefusedError(
            "kspace must be complex [coils, phase, readout] or [slices, coils, phase, readout], "
            f"not {kspace.dtype} {list(kspace.shape)}"
        )
    slices = (kspace[None] if kspace.ndim == 3 else kspace).astype(np.complex64)
    yield FullSeries("", str(path), "unknown", Measurements(slices))


def _raw(path: Path) -> Iterator[FullSeries]:
    scan = read_scan(open_file(path, Limits()))
    subject = scan.identity.patient_id or _fastmri_patient(path) or str(path)
    anatomy = scan.protocol.body_part.lower() or "unknown"
    for acquisition in scan.acquisitions():
        packed = acquisition.measurements
        for contrast, layout in enumerate(packed.layouts):
            measurements = Measurements(unpack(packed, contrast), noise=packed.noise)
            yield FullSeries(layout.label, subject, anatomy, measurements)


def unpack(measurements: Measurements, contrast: int) -> ComplexArray:
    """One contrast as [times × slices, coils, phase, readout], zero where it was not sampled."""
    if not isinstance(measurements.sampling, Cartesian) or measurements.sampling.shifts:
        raise RefusedError("only Cartesian scans of one slice at a time can be used")
    frames, slices, coils, _, width = measurements.kspace.shape
    lines, times = measurements.sampling.lines, frames // measurements.contrasts
    kspace = scratch.zeros((times * slices, coils, lines.shape[2], width), None)
    for index, (time, position) in enumerate(np.ndindex(times, slices)):
        image = contrast * times + time, position
        if count := np.count_nonzero(lines[image]):
            kspace[index, :, lines[image]] = measurements.kspace[image][:, :count].swapaxes(0, 1)
    return kspace


def _fastmri_patient(path: Path) -> str:
    if kind_of(path) != "hdf5":
        return ""
    with h5py.File(path, locking=False) as file:
        return str(file.attrs.get("patient_id", ""))


def _is_full(kspace: ComplexArray) -> bool:
    """Whether the samples form one solid patch. Zeros around it are padding."""
    mask = np.any(kspace != 0, axis=0)
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return True
    patch = mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return bool(patch.any(0).all() and patch.any(1).all() and patch.mean() >= MIN_FILLED)
