"""Comparing people's names as different systems write them."""

import re
import unicodedata


def name_parts(name: str) -> tuple[str, ...]:
    """The words of a name's first written form, without case or separators."""
    form = next((group for group in name.split("=") if group.strip("^ ")), "")
    return tuple(re.findall(r"[^\s^,]+", unicodedata.normalize("NFKC", form).casefold()))


def are_strangers(one: str, other: str) -> bool:
    """Whether both names are given, and have no word in common."""
    first, second = set(name_parts(one)), set(name_parts(other))
    return bool(first and second and first.isdisjoint(second))
