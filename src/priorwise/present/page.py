"""Sections and figures as one HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from priorwise.errors import harmless
from priorwise.present.document import Facts, Paragraph, Table
from priorwise.present.notebook import escape, part_html


@dataclass(frozen=True)
class Image:
    png: bytes
    description: str  # for a reader who cannot see it


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Lead:
    """The sentence that a reader should see first."""

    text: str


Part = Paragraph | Facts | Table | Image | Code | Heading | Lead
Chapter = tuple[str, Iterable[Part]]

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_UNBROKEN = 16  # rows of a table that stay on one sheet
_SIGNATURE = "<footer><p>Reviewed by</p><p>Signature</p><p>Date</p></footer>"


def as_page(title: str, chapters: Iterable[Chapter]) -> str:
    """The whole document, with all text escaped."""
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = "\n".join(
        f"<section><h2>{escape(heading)}</h2>\n{''.join(map(_part, parts))}</section>"
        for heading, parts in chapters
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>\n{style}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n{body}\n{_SIGNATURE}</body></html>\n"
    )


def _part(part: Part) -> str:
    if isinstance(part, Image):
        source = f"data:image/png;base64,{base64.b64encode(part.png).decode()}"
        return f'<figure><img alt="{escape(part.description)}" src="{source}"></figure>\n'
    if isinstance(part, Heading):
        return f"<h3>{escape(part.text)}</h3>\n"
    if isinstance(part, Lead):
        return f'<p class="lead">{escape(part.text)}</p>\n'
    if isinstance(part, Code):
        lines = "\n".join(map(harmless, part.text.split("\n")))
        return f"<pre>{html.escape(lines)}</pre>\n"
    kind = type(part).__name__.lower()
    kind += " long" * (isinstance(part, Table) and len(part.rows) > _UNBROKEN)
    return f'<div class="{kind}">{part_html(part)}</div>\n'
