"""Rows whose response has yet to be observed."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.api.fit import check_applicable
from priorwise.data.columns import MISSING_MARKS, as_column, as_labels, number_in
from priorwise.data.design.levels import Seen
from priorwise.data.design.outcomes import response_levels, subject
from priorwise.data.formula.parsing import parse_formula, words_in
from priorwise.data.opening import open_source
from priorwise.data.prepare import Prepared, prepare
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseWarning
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.model.response import checked, with_response
from priorwise.numerics.arrays import Floats
from priorwise.results.syntax import split_outside


def load(data: Any, formula: str = "", sheet: str | int | None = None, *more: Any) -> pd.DataFrame:
    """Any table as a pandas frame. The formula and `more` hold names that help find its header."""
    source = open_source(data, sheet, {*words_in(formula), *filter(None, more)})
    return source.load(source.columns)


def response_columns(formula: str, frame: pd.DataFrame) -> tuple[str, ...]:
    """The columns that the formula's left side is made of."""
    return tuple(parse_formula(formula, list(map(str, frame.columns))).response.variables())


def observed_responses(formula: str, frame: pd.DataFrame, family: Family, **reading: Any) -> Floats:
    """Each row's left side as `fit` reads it, and NaN where the response is blank.

    A response that is nowhere blank leaves nothing to simulate, so it is a placeholder: all NaN.
    """
    check_applicable(family, reading)
    names, values = response_columns(formula, frame), np.full(len(frame), np.nan)
    if not set(names) <= set(map(str, frame.columns)):
        return values
    frame, blank, worded = frame.rename(columns=str), np.zeros(len(frame), bool), False
    for name in names:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = _with_blanks(frame[name], isinstance(family, Levelled))
            worded |= frame[name].nunique() > 1  # so one may be a word for a blank: reading tells
        blank |= frame[name].isna().to_numpy()
    if blank.all() or not (blank.any() or worded):
        return values
    left, family = split_outside(formula, "~")[0][0], _with_planned_levels(formula, frame, family)
    with warnings.catch_warnings(action="ignore", category=PriorwiseWarning):  # of the blank rows
        prepared = prepare(f"{left} ~ 1", frame, binary=family.binary, family=family, **reading)
    if blank.any():
        rows = checked(prepared, family).rows
        assert rows is not None
        values[rows.position] = rows.response
    return values


def _with_blanks(column: pd.Series, categories: bool) -> pd.Series:
    """Text without its spaces and marks such as NA. Beside one other label, "none" is a label.

    So it is among the labels of `categories`.
    """
    text = column.astype(str).str.strip().str.lower()
    marked = text.isin(MISSING_MARKS)
    others = text[column.notna() & ~marked & (text != "")].unique()
    labelled = (categories or len(others) == 1) and None in map(number_in, others)
    return column.mask((text == "") | (marked & (not labelled)))


def prepare_planned(formula: str, frame: pd.DataFrame, family: Family, **reading: Any) -> Prepared:
    """The rows with a stand-in response, which is on the scale of the formula's left side."""
    check_applicable(family, {"event": None, **reading})
    parsed, family = parse_formula(formula), _with_planned_levels(formula, frame, family)
    name = subject(parsed.response).label.replace("`", "")
    needed = {*parsed.variables(parsed.used), *reading.values()}  # as in I(after - before) ~ before
    frame = frame.drop(columns=list({*parsed.response.variables()} - needed), errors="ignore")
    right = "~".join(split_outside(formula, "~")[0][1:])
    first = family.levels[0] if isinstance(family, Levelled) else 0.0
    frame = frame.assign(**{name: first})
    prepared = prepare(f"`{name}` ~ {right}", frame, binary=family.binary, family=family, **reading)
    return with_triangle(stand_in(prepared, family, 1), family, observed=False)


def _with_planned_levels(formula: str, frame: pd.DataFrame, family: Family) -> Family:
    """A family of categories with its levels listed: as stated, declared or so far observed."""
    if not isinstance(family, Levelled):
        return family
    left = parse_formula(formula, list(map(str, frame.columns))).response
    node, column, seen = subject(left), None, []
    if node.operation == "column" and node.value in frame.columns:
        cells = frame[node.value]
        column = as_labels(
            as_column(cells if cells.dtype.kind in "fiub" else _with_blanks(cells, True))
        )
        filled = column[column.codes >= 0]
        seen = column.values if column.declared else [v for (v,) in Seen.of([filled]).in_order()]
    return family.with_levels(tuple(response_levels(left, family, column, seen)), 1)


def with_triangle(prepared: Prepared, family: Family, observed: bool = True) -> Prepared:
    """Check the rows, and reduce Gaussian ones. `prepare` would stream a large table for that."""
    prepared = checked(prepared, family, observed)
    assert prepared.rows is not None
    return replace(prepared, triangle=reduce_rows(prepared.rows)) if family.gaussian else prepared


def stand_in(prepared: Prepared, family: Family, level: int) -> Prepared:
    """A response that every family accepts. Levels 1 and 2 differ in mean and in spread."""
    assert prepared.rows is not None
    size = prepared.rows.size
    if levels := prepared.design.levels:
        return with_response(prepared, (np.arange(len(size), dtype=float) + level) % len(levels))
    if family.has_trials:
        return with_response(prepared, size * (level - 1))
    counts = np.random.default_rng(0).integers(1, 1000, len(size))
    return with_response(prepared, level * counts / (2000 if family.share else 1))
