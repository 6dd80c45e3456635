"""The console's words for states, people, times and amounts, and its templates."""

from datetime import date, datetime

from node.audit.pages import templates
from node.records.states import State
from node.records.tables import Reconstruction
from node.text import plural, printable

# Each state's name, and its tone in the style sheet.
STATES = {
    State.RECEIVING: ("Coming in", "busy"),
    State.QUEUED: ("Queued", "busy"),
    State.RECONSTRUCTING: ("Reconstructing", "busy"),
    State.DELIVERING: ("Sending", "busy"),
    State.DELIVERED: ("Delivered", "good"),
    State.COMMITTED: ("Committed", "good"),
    State.STORED: ("Noise scan", "plain"),
    State.SKIPPED: ("Skipped", "plain"),
    State.HELD: ("Held", "warn"),
    State.INCOMPLETE: ("Incomplete", "bad"),
    State.REJECTED: ("Refused", "bad"),
    State.FAILED: ("Failed", "bad"),
    State.CANCELLED: ("Cancelled", "plain"),
}


def sentence(text: str) -> str:
    """A message of the node, which starts in lower case and has no full stop."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def person(name: str) -> str:
    """DICOM's Family^Given^Middle as "Family, Given Middle". Invisible characters are shown."""
    spellings = []
    for spelling in printable(name).split("="):
        family, *others = (part.strip() for part in spelling.split("^"))
        spellings.append(", ".join(filter(None, [family, " ".join(filter(None, others))])))
    return " / ".join(filter(None, spellings))


def day(value: date | None) -> str:
    """The month is spelled out, since countries differ in the order of the numbers."""
    return f"{value.day} {value:%b %Y}" if value else ""


def moment(time: datetime | None) -> str:
    if time is None:
        return ""
    local = time.astimezone()
    name = {0: "Today", 1: "Yesterday"}.get((date.today() - local.date()).days)
    return f"{name or day(local)} {local:%H:%M}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    hours = round(seconds / 3600)
    return f"{hours} h" if hours < 48 else f"{round(hours / 24)} days"


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.{int(size < 1e10)}f} GB"


def series_name(rows: list[Reconstruction]) -> str:
    return f"Series {rows[0].series_index + 1}" + (f": {rows[0].label}" if rows[0].label else "")


TEMPLATES = templates("node.console")
TEMPLATES.globals["STATES"] = STATES
TEMPLATES.filters.update(
    {word.__name__: word for word in (sentence, person, day, moment, duration, series_name)},
    plural=plural,
    gigabytes=gigabytes,
    printable=printable,
    number="{:,}".format,
)
