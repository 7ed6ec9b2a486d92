"""The table of contributions, for the terminal and the report."""

from __future__ import annotations

import math

import pandas as pd

from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.words import number

_MOST_ROWS = 60
_HEADER = ("", "contribution", "95% interval", "share", "return", "95% interval")


def contributions_section(table: pd.DataFrame) -> Section:
    """What `contributions` found, with no `by` and at its usual probability."""
    rows = []
    for term, own in zip(table.index[:_MOST_ROWS], table.to_numpy().tolist(), strict=False):
        rows.append((str(term), *_estimate(*own[:3]), f"{own[3]:z.1%}", *_estimate(*own[5:])))
    note = (
        f"A contribution is what the fitted total of {table.columns.name} would lose with that "
        "term at zero, and the intercept's is what is left with all of them at zero. A return is "
        "the contribution for each unit of the term's column."
    )
    if abs(table["share"].sum() - 1) > 0.001:
        note += " The terms do not simply add on this scale, so the shares do not sum to 100%."
    if len(table) > _MOST_ROWS:
        note += f" contributions() has {len(table) - _MOST_ROWS:,} more terms."
    return Section("Contributions", [Table(_HEADER, rows), Paragraph(note)])


def _estimate(mean: float, low: float, high: float) -> tuple[str, str]:
    return ("", "") if math.isnan(mean) else (number(mean), f"{number(low)} to {number(high)}")
