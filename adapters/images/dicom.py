"""MR magnitude images from DICOM files, classic or enhanced."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.pixels import apply_modality_lut

from adapters.scan import RefusedError
from recon_core.types import Slice

# Values of Image Type that mark something other than a measured magnitude. A prior that learned
# from AI reconstructions would learn their errors.
NOT_MEASURED = {"DERIVED", "P", "PHASE", "R", "REAL", "I", "IMAGINARY", "MOSAIC", "AI_RECON"}


def read_dicom(path: Path) -> Iterator[Slice]:
    """The file's frames. Refuses one that is not an original MR magnitude image."""
    try:
        dataset = pydicom.dcmread(path)
        if dataset.get("Modality") != "MR" or dataset.get("SamplesPerPixel") != 1:
            raise RefusedError("not a grey MR image")
        marks = {*np.ravel(dataset.get("ImageType", "")), dataset.get("ComplexImageComponent")}
        if found := marks & NOT_MEASURED:
            raise RefusedError(f"not a measured magnitude image ({min(found)})")
        pixels = apply_modality_lut(dataset.pixel_array, dataset).astype("float32")
    except InvalidDicomError as error:
        raise RefusedError("not a DICOM, MRD, fastMRI or npz file") from error
    except (AttributeError, ValueError, RuntimeError, EOFError) as error:
        raise RefusedError(str(error).splitlines()[0]) from error
    subject = dataset.get("PatientID") or dataset.get("StudyInstanceUID") or str(path.parent)
    anatomy = (dataset.get("BodyPartExamined") or "unknown").lower()
    for image in pixels.reshape(-1, *pixels.shape[-2:]):
        yield Slice(image, subject, anatomy)
