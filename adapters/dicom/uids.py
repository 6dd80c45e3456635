"""UIDs under the 2.25 root, which needs no registration."""

import hashlib
import json
import re
import uuid

IMPLEMENTATION_CLASS_UID = "2.25.37754068462945577878663431984658074387"
IMPLEMENTATION_VERSION = "BIASRECON"


def derive_uid(*parts: object) -> str:
    """The same UID for the same parts, and another for any others."""
    digest = hashlib.sha256(json.dumps(parts, default=str).encode()).digest()
    return f"2.25.{uuid.UUID(bytes=digest[:16], version=5).int}"


def is_uid(text: str) -> bool:
    number = "(0|[1-9][0-9]*)"
    return len(text) <= 64 and re.fullmatch(rf"[012](\.{number})+", text) is not None
