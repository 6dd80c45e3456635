"""What a de-identified destination needs beyond its tags: a lasting key, and no faces."""

import secrets
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.dicom.images import SeriesFacts
from node.errors import DamagedError
from node.records.tables import Series
from recon_core.files import write_durably

KEY_BYTES = 32
MIN_FACE_SLICES = 16
MAX_FACE_SPACING_MM = 3.0
FAR_FROM_THE_FACE = frozenset(
    {"ABDOMEN", "ANKLE", "BREAST", "ELBOW", "FOOT", "HAND", "HEART", "HIP", "KIDNEY", "KNEE"}
    | {"LEG", "LIVER", "LSPINE", "PELVIS", "PROSTATE", "THIGH", "WRIST"}
)


def pseudonym_key(session: Session, data_dir: Path, destination: str) -> bytes:
    """A destination's secret. It is made once, before the first pseudonym.

    Raises:
        DamagedError: It is lost. Another would give each patient a second pseudonym.
    """
    path = key_file(data_dir, destination)
    if fault := key_fault(session, data_dir, destination):
        raise DamagedError(fault)
    if not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(path, secrets.token_bytes(KEY_BYTES))
    return path.read_bytes()


def key_fault(session: Session, data_dir: Path, destination: str) -> str | None:
    path = key_file(data_dir, destination)
    try:
        if len(path.read_bytes()) >= KEY_BYTES:
            return None
    except FileNotFoundError:
        if not session.scalar(select(Series.id).filter_by(deidentified_for=destination).limit(1)):
            return None
    except OSError as error:
        return f"the pseudonym key {path} cannot be read ({error.strerror})"
    return f"the pseudonym key {path} is lost or damaged; restore it from a backup"


def may_show_face(facts: SeriesFacts) -> bool:
    """Whether the images form a volume so fine that a face could be rendered from it."""
    if facts.protocol.body_part.strip().upper() in FAR_FROM_THE_FACE:
        return False
    centres = np.unique(np.round([frame.geometry.centre for frame in facts.frames], 2), axis=0)
    if len(centres) < MIN_FACE_SLICES:
        return False
    distances = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    coarsest = max(np.median(distances), *facts.frames[0].geometry.spacing)
    return bool(round(coarsest, 1) <= MAX_FACE_SPACING_MM)


def key_file(data_dir: Path, destination: str) -> Path:
    """The secret behind a de-identified destination's pseudonyms."""
    return data_dir / "keys" / f"{destination}.key"
