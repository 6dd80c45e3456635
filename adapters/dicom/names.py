"""A series' name, from a site's template."""

import re

from adapters.dicom.text import LONG, fit

DEFAULT_TEMPLATE = "{protocol} {method} {label}"
MAX_OWN_TEXT = 16  # bytes, which leaves room for the longest method
_FIELD = re.compile(r"\{(protocol|method|label)\}")


def check_template(template: str) -> str:
    """Raises ValueError for a template that could hide whether a series is AI."""
    fields, rest = _FIELD.findall(template), _FIELD.sub("", template)
    if "{" in rest or "}" in rest or len(set(fields)) < len(fields):
        raise ValueError("its fields are {protocol}, {method} and {label}, each at most once")
    if "method" not in fields:
        raise ValueError("it needs {method}, which tells the AI series from the conventional one")
    if len(rest.encode()) > MAX_OWN_TEXT:
        raise ValueError(f"beside its fields it may hold {MAX_OWN_TEXT} bytes of text")
    return template


def series_name(template: str, protocol: str, method: str, label: str) -> str:
    """The protocol gives way to fit, and then the label. The method never does."""
    values = {"method": method, "label": "", "protocol": ""}
    for name, value in (("label", label), ("protocol", protocol)):
        room = LONG - len(template.format(**values).encode())
        values[name] = fit(value, max(0, room))
    return fit(" ".join(template.format(**values).split()), LONG)
