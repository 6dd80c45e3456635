"""Where stored images lie, and reading them checked against the hashes that their rows record."""

import hashlib
from pathlib import Path

from adapters.dicom.images import ImageSeries
from node.errors import DamagedError
from node.records.tables import Reconstruction


def images_folder(data_dir: Path, scan_id: str, run: int) -> Path:
    """The patient-free images of one reconstruction."""
    return data_dir / "images" / scan_id / str(run)


def outbox_folder(data_dir: Path, scan_id: str) -> Path:
    """The DICOM files of a scan, one folder for each series."""
    return data_dir / "outbox" / scan_id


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
