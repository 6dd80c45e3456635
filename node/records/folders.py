"""Where images wait within the data folder."""

from pathlib import Path


def images_folder(data_dir: Path, scan_id: str, run: int) -> Path:
    """The patient-free images of one reconstruction."""
    return data_dir / "images" / scan_id / str(run)


def outbox_folder(data_dir: Path, scan_id: str) -> Path:
    """The DICOM files of a scan, one folder for each series."""
    return data_dir / "outbox" / scan_id


def key_file(data_dir: Path, destination: str) -> Path:
    """The secret behind a de-identified destination's pseudonyms."""
    return data_dir / "keys" / f"{destination}.key"
