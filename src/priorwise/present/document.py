"""What is to be said, apart from how it looks. All text is plain, and may be a user's."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

# Control characters, line separators, lone surrogates, and the marks that reorder text.
_HARMFUL = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


@dataclass(frozen=True)
class Paragraph:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Facts:
    """Labels, each with a phrase."""

    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    """Cells under a header. The first `words` columns are words, and the rest are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Paragraph | Facts | Table]


def harmless(text: str) -> str:
    """The text on one line, with whatever could steer a terminal spelt out as an escape."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _HARMFUL
        or unicodedata.bidirectional(character) in _REORDERING
        else character
        for character in text
    )
