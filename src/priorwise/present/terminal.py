"""Sections as plain text, within 100 columns."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

from priorwise.errors import harmless
from priorwise.present.document import Facts, Paragraph, Section, Table

WIDTH = 100
INDENT = "  "
LONGEST_LABEL = 45  # a longer one gets a line of its own
_FILLER = "\0"  # stands for a wide character's second column; `harmless` leaves no real ones
# Of sentences. The command line sets it, so that advice names its options.
spelling: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


def as_text(sections: Iterable[Section]) -> str:
    """The sections, with a blank line between them."""
    return "\n\n".join("\n".join(_section(section)) for section in sections)


def wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    """Harmless lines that fit, behind these indents."""
    return _wrap(harmless(spelling.get()(text)), first, rest)


def _widen(text: str) -> str:
    """The text with a length equal to its width on the screen, or more."""
    if text.isascii():
        return text
    return "".join(c + _FILLER if unicodedata.east_asian_width(c) in "WF" else c for c in text)


def _wrap(text: str, first: str, rest: str) -> list[str]:
    text, first = _widen(text), _widen(first)
    if len(first) + len(text) <= WIDTH:
        lines = [first + text]
    else:
        width = WIDTH - (_FILLER in text)  # a break may part a character from its filler
        lines = textwrap.wrap(
            text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        )
    return [line.replace(_FILLER, "").rstrip() for line in lines]


def _pad(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - len(_widen(text)))
    return space + text if right else text + space


def _section(section: Section) -> Iterator[str]:
    yield from wrap(section.title, rest=2 * INDENT)
    for place, part in enumerate(section.parts):
        if place:
            yield ""
        if isinstance(part, Paragraph):
            yield from wrap(("Warning: " if part.warning else "") + part.text, INDENT, INDENT)
        else:
            yield from _facts(part) if isinstance(part, Facts) else _table(part)


def _label_width(labels: Iterable[str], room: int) -> int:
    """The width of the widest label that fits in the room."""
    return max((width for label in labels if (width := len(_widen(label))) <= room), default=0)


def _labelled(label: str, width: int, text: str) -> Iterator[str]:
    """A label in its column, or above it if it is too long, and the text beside that column."""
    if len(_widen(label)) > width:
        yield from _wrap(label, INDENT, 2 * INDENT)
        label = ""
    start = INDENT + _pad(label, width) + INDENT
    yield from _wrap(text, start, " " * (width + 2 * len(INDENT)))


def _facts(facts: Facts) -> Iterator[str]:
    labels = [harmless(label) for label, _ in facts.rows]
    width = _label_width(labels, LONGEST_LABEL)
    for label, (_, text) in zip(labels, facts.rows, strict=True):
        yield from _labelled(label, width, harmless(text))


def _padded(table: Table) -> list[list[str]]:
    """The header's cells and the rows', each as wide as its column."""
    rows = [[harmless(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(len(_widen(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [[_pad(c, widths[at], at >= table.words) for at, c in enumerate(row)] for row in rows]


def aligned(table: Table) -> list[str]:
    """The header's line and the rows', at whatever width they need."""
    return [INDENT.join(cells).rstrip() for cells in _padded(table)]


def _table(table: Table) -> Iterator[str]:
    labels = [harmless(row[0]) for row in (table.header, *table.rows)]
    bodies = [INDENT.join(cells[1:]) for cells in _padded(table)]
    room = WIDTH - 2 * len(INDENT) - len(_widen(bodies[0]))
    width = _label_width(labels, room)
    for label, body in zip(labels, bodies, strict=True):
        yield from _labelled(label, width, body)
