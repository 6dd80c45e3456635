"""Reading stored images, each checked against the hash that its row records."""

import hashlib
from pathlib import Path

from adapters.dicom.images import ImageSeries
from node.errors import DamagedError
from node.records.tables import Reconstruction


def read_checked(path: Path, sha256: str) -> bytes:
    """Raises DamagedError."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DamagedError(f"{path} is missing or changed ({error.strerror})") from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise DamagedError(f"{path} is missing or changed")
    return content


def load_images(data_dir: Path, row: Reconstruction) -> ImageSeries:
    """The patient-free images of one series by one method. Raises DamagedError."""
    read_checked(data_dir / row.file, row.file_sha256)
    return ImageSeries.load(data_dir / row.file)
