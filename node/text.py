"""Values and users' text in words that are safe to show."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class TextTable:
    """Without a `header`, each row is a name and its value."""

    title: str
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()


def as_text(value: object) -> str:
    """Times are local, with their offset."""
    match value:
        case None:
            return ""
        case datetime():
            return value.astimezone().isoformat(" ", "seconds")
        case float():
            return f"{value:.4g}"
        case list() | tuple():
            return " ".join(map(as_text, value))
    return str(value)


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    """Such as "1 scan" or "3 scans"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
