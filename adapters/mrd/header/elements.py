"""Reading XML safely, and its values as converters really write them."""

import math
import re
from collections.abc import Callable
from datetime import date, time
from itertools import islice
from typing import NoReturn, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from adapters.mrd.limits import XML_DEPTH, XML_ELEMENTS
from adapters.scan import RefusedError

T = TypeVar("T")
NOT_TEXT = "\N{REPLACEMENT CHARACTER}"
# The ismrmrd library declares ASCII and then writes UTF-8.
_NOT_UTF8 = re.compile(rb"""(?i)<\?xml[^>]{0,40}encoding\s*=\s*["'](?!utf-?8|(us-)?ascii)""")


def parse_xml(xml: bytes) -> Element:
    """The tree, without namespaces or attributes. Bytes that are not text become `NOT_TEXT`."""
    if any(islice(re.finditer(rb"""=\s*["']""", xml), XML_ELEMENTS, None)):
        raise RefusedError(f"the XML header is past the limit of {XML_ELEMENTS} attributes")
    document: bytes | str = xml.strip()
    if not _NOT_UTF8.match(xml.strip()):
        document = re.sub(r"[\0-\x08\v\f\x0e-\x1f]", NOT_TEXT, xml.strip().decode(errors="replace"))
    # Without a separator expat leaves namespaces alone. With one, it copies them into every name.
    parser, tree = expat.ParserCreate(), _BoundedTree()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.builder.data
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(document, True)
    except RefusedError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise RefusedError(f"the XML header is not well-formed: {error}") from None
    root = tree.builder.close()
    if root.tag != "ismrmrdHeader":
        raise RefusedError("the XML header's root is not ismrmrdHeader")
    return root


class _BoundedTree:
    def __init__(self) -> None:
        self.builder = TreeBuilder()
        self._depth = self._count = 0

    def start(self, name: str, _: object) -> None:
        self._depth += 1
        self._count += 1
        if self._depth > XML_DEPTH or self._count > XML_ELEMENTS:
            raise RefusedError(
                f"the XML header is past the limit of {XML_DEPTH} levels in depth "
                f"or {XML_ELEMENTS} elements"
            )
        self.builder.start(name.rpartition(":")[2], {})

    def end(self, name: str) -> None:
        self._depth -= 1
        self.builder.end(name.rpartition(":")[2])


def _refuse_doctype(*_: object) -> NoReturn:
    raise RefusedError("the XML header has a DOCTYPE or entities, which are refused")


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
