"""One image's lines as projections, and the relations between neighbouring lines.

The relations depend on the coils and not on the contrast, as in GRAPPA. So a reference scan can
tell what was done to the lines of another scan.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from adapters.mrd.plan.source import Indices, Source
from adapters.mrd.readouts import LINE, PARTITION, Rows, by_image
from adapters.scan import RefusedError
from recon_core.physics.fourier import to_image

Complex = NDArray[np.complex128]
KERNEL_LINES = 3
_KERNEL_COILS, _POOLED_COLUMNS, _REGULARISATION = 12, 5, 1e-2


class Plane(NamedTuple):
    """One readout of each line, in rising order, as projections [lines, coils, readout]."""

    rows: Rows
    lines: Indices
    projections: Complex

    @property
    def is_full(self) -> bool:
        return len(self.lines) == np.ptp(self.lines) + 1

    @property
    def step(self) -> int:
        return int(np.median(np.diff(self.lines))) if len(self.lines) > 1 else 1

    def patches(self, mixing: Complex, step: int) -> Complex:
        """Each run of lines `step` apart, [readout, lines × virtual coils, runs]."""
        wanted = self.lines[:, None] + step * np.arange(KERNEL_LINES)
        places = np.searchsorted(self.lines, wanted[np.isin(wanted, self.lines).all(1)])
        if not len(places):
            raise RefusedError("the scan or its calibration has too few evenly spaced lines")
        values = (mixing @ self.projections)[places]
        return values.reshape(len(places), -1, values.shape[-1]).T


def first_plane(source: Source, rows: Rows) -> Plane:
    """The first image among `rows`, or its central partition, with a norm of 1."""
    rows = by_image(source.raw.heads, rows)[0]
    partitions = source.counters[PARTITION][rows].astype(int)
    central = partitions[np.abs(partitions - source.encoding.centre(PARTITION)).argmin()]
    rows = rows[partitions == central]
    lines, firsts = np.unique(source.counters[LINE][rows].astype(np.intp), return_index=True)
    found = projections(source, rows[firsts])
    return Plane(rows[firsts], lines, found / (np.linalg.norm(found) or 1))


def projections(source: Source, rows: Rows) -> Complex:
    data = source.raw.samples(rows).astype(complex)
    if not np.isfinite(data).all():
        raise RefusedError("the raw data holds NaN or infinity")
    return to_image(data, 2)


def strongest_coils(planes: list[Plane]) -> Complex:
    """The mixing [virtual coils, coils] that keeps most of the planes' signal."""
    covariance = sum(np.einsum("lcx,ldx->cd", p.projections, p.projections.conj()) for p in planes)
    return np.linalg.eigh(covariance)[1][:, -_KERNEL_COILS:].conj().T


def covariance_of(patches: Complex) -> Complex:
    """For each column, [readout, size, size]. Its inverse weighs what breaks the relations."""
    covariance = ndimage.uniform_filter1d(patches @ patches.conj().mT, _POOLED_COLUMNS, axis=0)
    identity = np.eye(patches.shape[1])
    level = np.abs(covariance[:, identity > 0]).mean() or 1
    return covariance + _REGULARISATION * level * identity
