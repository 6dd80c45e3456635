"""A note of the chain's last link, outside the database. It shows if the chain's end is cut off."""

import os
from pathlib import Path

HEAD_FILE = "audit.head"


def write_head(data_dir: Path, number: int, link: str) -> None:
    """Overwrites one record of fixed width in place, which needs no free disk space."""
    descriptor = os.open(data_dir / HEAD_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, f"{number:020}:{link}\n".encode())
    finally:
        os.close(descriptor)


def read_head(data_dir: Path) -> str | None:
    """The last link that was noted, as NUMBER:HASH."""
    file = data_dir / HEAD_FILE
    return (file.read_text().strip().lstrip("0") or None) if file.exists() else None
