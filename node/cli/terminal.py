"""Users' text on a terminal."""


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
