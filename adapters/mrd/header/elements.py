"""Reading XML safely, and its values as converters really write them."""

import math
import re
from collections.abc import Callable
from datetime import date, time
from io import BytesIO
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from adapters.mrd.limits import XML_DEPTH, XML_ELEMENTS
from adapters.scan import RefusedError

T = TypeVar("T")


def parse_xml(xml: bytes) -> Element:
    """The tree, without namespaces or attributes."""
    # The ismrmrd library declares ASCII and then writes UTF-8.
    xml = re.sub(rb"""(?i)^(<\?xml[^>]{0,40}encoding=["'])(us-)?ascii""", rb"\1utf-8", xml.strip())
    depth = 0
    try:
        events = iterparse(BytesIO(xml), ("start", "end"), forbid_dtd=True)
        for count, (event, element) in enumerate(events):
            depth += 1 if event == "start" else -1
            if depth > XML_DEPTH or count >= 2 * XML_ELEMENTS:
                raise RefusedError(
                    f"the XML header is past the limit of {XML_DEPTH} levels in depth "
                    f"or {XML_ELEMENTS} elements"
                )
            element.tag = element.tag.rpartition("}")[2]
            element.attrib.clear()
    except RefusedError:
        raise
    except DefusedXmlException:
        raise RefusedError("the XML header has a DOCTYPE or entities, which are refused") from None
    except (ParseError, LookupError, ValueError) as error:
        raise RefusedError(f"the XML header is not well-formed: {error}") from None
    if element.tag != "ismrmrdHeader":
        raise RefusedError("the XML header's root is not ismrmrdHeader")
    return element


class Values:
    """The values below one element. An unreadable one counts as absent, and leaves a note."""

    def __init__(self, element: Element | None, notes: list[str]) -> None:
        self._element = Element("absent") if element is None else element
        self.notes = notes

    def __bool__(self) -> bool:
        return len(self._element) > 0

    def __getitem__(self, path: str) -> "Values":
        return Values(self._element.find(path), self.notes)

    def each(self, path: str) -> list["Values"]:
        return [Values(element, self.notes) for element in self._element.iterfind(path)]

    def texts(self, path: str) -> list[str]:
        found = ("".join(element.itertext()).strip() for element in self._element.iterfind(path))
        return [text for text in found if text]

    def text(self, path: str) -> str:
        return next(iter(self.texts(path)), "")

    def numbers(self, path: str) -> list[float]:
        """All of them or, if one is unreadable, none: their order has a meaning."""
        found = [self._parsed(path, text, _number) for text in self.texts(path)]
        return [] if None in found else [number for number in found if number is not None]

    def number(self, path: str) -> float | None:
        return self._parsed(path, self.text(path), _number)

    def integer(self, path: str) -> int | None:
        return self._parsed(path, self.text(path), _integer)

    def day(self, path: str) -> date | None:
        return self._parsed(path, self.text(path), _date)

    def clock(self, path: str) -> time | None:
        return self._parsed(path, self.text(path), _time)

    def _parsed(self, path: str, text: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(text) if text else None
        except ValueError:
            self.notes.append(f"the header's {path} is unreadable and was left empty")
            return None


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _integer(text: str) -> int:
    number = _number(text)
    if not number.is_integer() or abs(number) >= 2**53:
        raise ValueError
    return int(number)


def _date(text: str) -> date:
    return date.fromisoformat(text[:10])


def _time(text: str) -> time:
    return time.fromisoformat(text).replace(tzinfo=None)
