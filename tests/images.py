"""Small reconstructed series for tests that need no raw data."""

from dataclasses import replace
from datetime import date

import numpy as np

from adapters.dicom.images import ImageSeries
from adapters.dicom.series import write_series
from adapters.scan import CheckedScan, Identity, Protocol, Scanner
from recon_core.types import AI_METHODS, Adaptation, Frame, Geometry, ImageStack, Provenance, Result

PATIENT = Identity("00123", "Doe^Jane", date(1980, 2, 29), "F")
AXIAL = Geometry((0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1), 3)


def make_images(
    shape=(3, 16, 12),
    *,
    method="biasrecon",
    magnitudes=None,
    frames=None,
    scanner=None,
    protocol=None,
    has_orientation=True,
    label="",
    seed=0,
    scale=None,
    kind="magnitude",
    unit="",
):
    if magnitudes is None:
        magnitudes = np.random.default_rng(seed).random(shape, np.float32)
    frames = frames or [Frame(replace(AXIAL, centre=(0, 0, 4 * z))) for z in range(len(magnitudes))]
    protocol = protocol or Protocol(name="t2_tra")
    scan = CheckedScan(Identity(), scanner or Scanner(), protocol, None, has_orientation)
    weights = ("prior", "ab" * 32) if method in AI_METHODS else ()
    made = Provenance(method, 7, "cpu", "float32", "2.13.0", *weights)
    result = Result(magnitudes, Adaptation(0.02, (1.0, 1.1), 0.5), made, None)
    series = ImageStack(magnitudes, tuple(frames), label, kind, unit)
    return ImageSeries.of(scan, series, 0, False, result, scale)


def make_files(folder, shape=(3, 16, 12), source="scan"):
    """Write a series, and give each file's path by its UID."""
    written = write_series(make_images(shape), PATIENT, folder, source=source)
    return {file.uid: folder / file.name for file in written.files}
