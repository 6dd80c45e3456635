"""Comparing people's names as different systems write them."""

# ruff: noqa: RUF001

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from anyascii import anyascii

_MAX_LENGTH = 200  # DICOM's longest name. A longer one is held for that.
_PUNCTUATION = re.compile(r"[\s^,._/\-\u2010-\u2015\u00b7\u30fb]+")
_APOSTROPHES = re.compile("['`\u00b4\u2018\u2019\u02bc]")
_ACCENTS = re.compile("[\u0300-\u036f]")
_STAND_IN = re.compile(
    r"(anon|anonym(ous|e|ized|ised|isiert)?|unknown|unbekannt|inconnu|none|noname|null|removed"
    r"|deidentified|patient|name|x|0|\?|\*)*"
)
# Spellings in passports and hospital systems, besides the bare letter and the one of `anyascii`.
_TRANSLITERATIONS = {
    "ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "ő": "oe", "ű": "ue", "đ": "dj",
    "ё": "yo jo", "й": "i j", "ю": "iu ju", "я": "ia ja", "х": "h ch", "ц": "c tc", "ы": "i",
    "є": "ie ye", "ї": "i yi", "и": "y", "г": "h", "ъ": "ie", "υ": "u", "χ": "h", "η": "e",
}  # fmt: skip


class Agreement(IntEnum):
    """How well two names agree, from worst to best."""

    DIFFERENT = 0
    UNKNOWN = 1  # One is missing, or gives no more than the family name and an initial.
    NEARLY = 2  # One lacks a middle name or suffix, or has family and given name swapped.
    SAME = 3


class _Name(NamedTuple):
    """The words of each part of one written form. A prefix, such as Dr, says nothing."""

    family: list[str]
    given: list[str]
    middle: list[str]
    suffix: list[str]


@lru_cache(maxsize=256)  # An exam's scans ask the same again and again.
def compare_names(one: str, other: str) -> Agreement:
    """Case, accents, punctuation and the usual transliterations make no difference."""
    if is_stand_in(one) or is_stand_in(other):
        return Agreement.UNKNOWN
    ours, theirs = _forms(one), _forms(other)
    if len(ours) == len(theirs):
        return min(map(_compare, ours, theirs))
    return max(_compare(*pair) for pair in product(ours, theirs))


def are_strangers(one: str, other: str) -> bool:
    """Whether both names are given, and have no word in common."""
    pairs = product(words(one.replace("=", " ")), words(other.replace("=", " ")))
    is_different = compare_names(one, other) == Agreement.DIFFERENT
    return is_different and not any(_is_same_word(*pair) for pair in pairs)


def is_stand_in(text: str) -> bool:
    """Whether a name or an ID is empty, or what anonymisers and hurried people write for one."""
    parts = words(text.replace("=", " "))
    return parts == ["n", "a"] or _STAND_IN.fullmatch("".join(parts)) is not None


def words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", _APOSTROPHES.sub("", text[:_MAX_LENGTH])).casefold()
    return [word for word in _PUNCTUATION.split(plain) if word]


def _forms(name: str) -> list[_Name]:
    """DICOM's alphabetic, ideographic and phonetic forms, as far as they are given."""
    forms = []
    for form in filter(words, name[:_MAX_LENGTH].split("=")):
        parts = form.split("^" if "^" in form.rstrip("^ ") else ",")
        family, given, middle, _, suffix = map(words, [*parts, "", "", "", ""][:5])
        if not given:
            family, middle, suffix = words(form), [], []
        forms.append(_Name(family, given, middle, suffix))
    return forms


def _compare(one: _Name, other: _Name) -> Agreement:
    if not other.given:
        return _compare_undivided(other.family, one)
    if not one.given:
        return _compare_undivided(one.family, other)
    if not _is_same_part(one.family, other.family):
        is_swapped = _is_same_part(one.family, other.given) and _is_same_part(
            one.given, other.family
        )
        return _at_most_nearly(one, other) if is_swapped else Agreement.DIFFERENT
    if _are_same_words(one.given + one.middle, other.given + other.middle) or (
        _is_same_part(one.given, other.given) and _is_same_part(one.middle, other.middle)
    ):
        is_whole = _is_same_part(one.suffix, other.suffix)
        return Agreement.SAME if is_whole else _compare_short(one.suffix, other.suffix)
    if _is_same_part(one.given, other.given):
        return _at_most_nearly(one, other)
    return min(Agreement.UNKNOWN, _compare_short(one.given, other.given))


def _compare_undivided(run: list[str], name: _Name) -> Agreement:
    """A name without separators, such as "Jane Doe", may stand in either order."""
    for given, agreement in (
        (name.given + name.middle, Agreement.SAME),
        (name.given, Agreement.NEARLY),
    ):
        if _is_same_part(run, name.family + given) or _is_same_part(run, given + name.family):
            return Agreement.NEARLY if name.suffix else agreement
    return Agreement.UNKNOWN if _is_same_part(run, name.family) else Agreement.DIFFERENT


def _at_most_nearly(one: _Name, other: _Name) -> Agreement:
    return min(_compare_short(one.middle, other.middle), _compare_short(one.suffix, other.suffix))


def _compare_short(one: list[str], other: list[str]) -> Agreement:
    """Nearly the same, if one is the other left out or cut to initials."""
    short, long = sorted([one, other], key=lambda part: len("".join(part)))
    initials = [word[0] for word in long[: len(short)]]
    fits = _is_same_part(short, long) or _are_same_words(short, initials)
    return Agreement.NEARLY if fits else Agreement.DIFFERENT


def _are_same_words(one: list[str], other: list[str]) -> bool:
    return len(one) == len(other) and all(map(_is_same_word, one, other))


def _is_same_part(one: list[str], other: list[str]) -> bool:
    """Within one part of a name, spaces and hyphens come and go."""
    return _is_same_word("".join(one), "".join(other))


def _is_same_word(one: str, other: str) -> bool:
    return _can_be_spelt(one, _unaccented(other)) or _can_be_spelt(other, _unaccented(one))


def _can_be_spelt(word: str, spelling: str) -> bool:
    """Only a letter that needs it is transliterated, so Michael is not Michal."""
    ends = {0}
    for letter in word:
        ways = {
            _unaccented(letter),
            "".join(words(anyascii(letter))) if letter.isalpha() else letter,
        }
        ways.update(_TRANSLITERATIONS.get(letter, "").split())
        ends = {end + len(way) for end in ends for way in ways if spelling.startswith(way, end)}
    return len(spelling) in ends


def _unaccented(word: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFD", word))
