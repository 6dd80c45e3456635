"""What DICOM's text and number strings can carry.

Identifiers go in whole or are refused, and their limits count characters (PS3.5, 6.2). Descriptive
text is cleaned and cut to that many UTF-8 bytes, which is what the strictest readers count.
"""

import math
import re
from datetime import date, time

from pydicom.valuerep import format_number_as_ds

from adapters.dicom.uids import is_uid
from adapters.scan import Identity, RefusedError

LONG, SHORT, PARAGRAPH = 64, 16, 1024
_FORBIDDEN = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def fit(text: str, limit: int) -> str:
    """Descriptive text without forbidden characters, cut to `limit` bytes."""
    return _FORBIDDEN.sub(" ", text).strip().encode()[:limit].decode(errors="ignore").rstrip()


def code(text: str) -> str:
    """A code string, or nothing if the text cannot be one."""
    text = text.strip().upper()
    return text if re.fullmatch("[A-Z0-9_ ]{1,16}", text) else ""


def decimal(value: float | None) -> str:
    """A decimal string of at most 16 bytes, or nothing for an unknown value."""
    if value is None or not math.isfinite(value):
        return ""
    return format_number_as_ds(float(f"{value:.8g}") + 0.0)  # Adding 0 turns -0 into 0.


def day(value: date | None) -> str:
    return value.isoformat().replace("-", "") if value else ""


def clock(value: time | None) -> str:
    return value.strftime("%H%M%S") if value else ""


def name_problem(name: str) -> str | None:
    """Why a person's name does not fit, if it does not."""
    groups = name.split("=")
    if len(groups) > 3 or any(group.count("^") > 4 for group in groups):
        return "has more parts than Family^Given^Middle^Prefix^Suffix"
    return next(filter(None, (_problem(group, LONG) for group in groups)), None)


def check_identity(identity: Identity) -> None:
    """Refuse an identifier that DICOM cannot carry. The message never quotes the value."""
    bad_uid = identity.study_uid and not is_uid(identity.study_uid)
    problems = {
        "patient ID": _problem(identity.patient_id, LONG),
        "patient's name": name_problem(identity.patient_name),
        "issuer of the patient ID": _problem(identity.issuer, LONG),
        "accession number": _problem(identity.accession, SHORT),
        "study ID": _problem(identity.study_id, SHORT),
        "study UID": "is not a valid UID" if bad_uid else None,
    }
    for field, problem in problems.items():
        if problem:
            raise RefusedError(f"DICOM cannot carry the {field}: it {problem}")


def _problem(text: str, limit: int) -> str | None:
    if _FORBIDDEN.search(text):
        return "holds a backslash or a control character"
    if len(text) > limit:
        return f"is longer than {limit} characters"
    return None
