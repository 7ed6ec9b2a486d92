"""Splitting text in which names may hold anything between brackets or quotes."""

from __future__ import annotations

import re

_ENCLOSURES = r"""`[^`]*`|(?<!\w)"[^"]*"|(?<!\w)'[^']*'|(?P<open>[(\[{])|(?P<close>[)\]}])"""


def split_outside(text: str, pattern: str) -> tuple[list[str], list[str]]:
    """Split where no bracket or quote encloses the pattern: the stripped pieces, and the marks."""
    pieces, marks = [], []
    depth = start = 0
    for found in re.finditer(f"{_ENCLOSURES}|(?P<mark>{pattern})", text):
        depth += (found.lastgroup == "open") - (found.lastgroup == "close")
        if found.lastgroup == "mark" and depth == 0:
            pieces.append(text[start : found.start()].strip())
            marks.append(found.group())
            start = found.end()
    return [*pieces, text[start:].strip()], marks
