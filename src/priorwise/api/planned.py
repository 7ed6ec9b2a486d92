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
from priorwise.data.history import History, about
from priorwise.data.opening import check_columns, open_source
from priorwise.data.prepare import Prepared, prepare
from priorwise.data.selection import Weights, as_counts
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError, PriorwiseWarning
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.model.response import checked, with_response
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.syntax import split_outside

MOST_ROWS = 1_000_000  # in one simulated study


def load(data: Any, formula: str = "", sheet: str | int | None = None, *more: Any) -> pd.DataFrame:
    """Any table as a pandas frame. The formula and `more` hold names that help find its header."""
    names = [str(name) for name in more if name]
    source = open_source(data, sheet, {*names}.union(*map(words_in, [formula, *names])))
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
            frame[name] = with_blanks(frame[name], isinstance(family, Levelled))
            worded |= frame[name].nunique() > 1  # so one may be a word for a blank: reading tells
        blank |= frame[name].isna().to_numpy()
    if blank.all() or not (blank.any() or worded):
        return values
    family = _with_planned_levels(formula, frame, family)
    prepared = left_side(formula, frame, family, **reading)
    if blank.any():
        rows = checked(prepared, family).rows
        assert rows is not None
        values[rows.position] = rows.response
    return values


def with_blanks(column: pd.Series, categories: bool) -> pd.Series:
    """Text without its spaces and marks such as NA. Beside one other label, "none" is a label.

    So it is among the labels of `categories`.
    """
    text = column.astype(str).str.strip().str.lower()
    marked = text.isin(MISSING_MARKS)
    others = text[column.notna() & ~marked & (text != "")].unique()
    labelled = (categories or len(others) == 1) and None in map(number_in, others)
    return column.mask((text == "") | (marked & (not labelled)))


def prepare_planned(
    formula: str, frame: pd.DataFrame, family: Family, priors: Any = None, **reading: Any
) -> Prepared:
    """The rows with a stand-in response, which is on the scale of the formula's left side."""
    check_applicable(family, {"event": None, **reading})
    parsed, family = parse_formula(formula), _with_planned_levels(formula, frame, family)
    name, weights = _response_name(formula), Weights(reading.get("trials")).among(frame.columns)
    if weights.computed and set(weights.names) & set(parsed.response.variables()):
        raise PriorwiseError(
            f"`{name}` is to be simulated, so the trials cannot be computed from it. Add the "
            "totals as a column, and name that with trials=."
        )
    needed = {*parsed.variables(parsed.used), *reading.values()}  # as in I(after - before) ~ before
    frame = frame.drop(columns=list({*parsed.response.variables()} - needed), errors="ignore")
    right = "~".join(split_outside(formula, "~")[0][1:])
    first = family.levels[0] if isinstance(family, Levelled) else 0.0
    frame = frame.assign(**{name: first})
    kind: dict[str, Any] = {"binary": family.binary, "family": family, "priors": priors}
    prepared = prepare(f"`{name}` ~ {right}", frame, **kind, **reading)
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
            as_column(cells if cells.dtype.kind in "fiub" else with_blanks(cells, True))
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
    if prepared.design.levels:
        return with_response(prepared, np.full(len(size), level - 1.0))
    if family.has_trials:
        return with_response(prepared, size * (level - 1))
    counts = np.random.default_rng(0).integers(1, 1000, len(size))
    return with_response(prepared, level * counts / (2000 if family.share else 1))


def copies_of(frame: pd.DataFrame, column: str | None) -> Integers:
    """Each row's place, as many times as the column says, since each gets its own response."""
    counts = np.ones(len(frame))
    if column is not None:
        check_columns([column], list(map(str, frame.columns)))
        counts = pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
        counts = as_counts(counts)
    if not np.all((counts >= 0) & (counts == np.round(counts))):
        raise PriorwiseError(f"`{column}` counts a design's rows, so it must hold whole numbers.")
    if counts.sum() > MOST_ROWS:
        raise PriorwiseError(
            f"A simulated study may have at most {MOST_ROWS:,} rows. Merge equal rows with "
            "trials=, var_weights= or an offset."
        )
    return np.repeat(np.arange(len(frame)), counts.astype(int))


def earlier_study(study: History, formula: str, family: Family, **reading: Any) -> History:
    """With its response as `fit` reads it, in the column that `prepare_planned` looks for."""
    with about(study):
        frame = load(study.data, formula, None, *reading.values()).rename(columns=str)
        if reading["freq_weights"] not in frame.columns:
            reading["freq_weights"] = None
        if not isinstance(family, Levelled):
            check_columns(list(response_columns(formula, frame)), list(frame.columns))
            rows = left_side(formula, frame, family, missing="raise", **reading).rows
            assert rows is not None
            values = np.zeros(len(frame))  # in rows of no weight, which are left out again
            values[rows.position] = rows.response
            frame = frame.assign(**{_response_name(formula): values})
        copies = copies_of(frame, reading["freq_weights"])
    return replace(study, data=frame.drop(columns=reading["freq_weights"] or []).iloc[copies])


def _response_name(formula: str) -> str:
    return subject(parse_formula(formula).response).label.replace("`", "")


def left_side(formula: str, frame: pd.DataFrame, family: Family, **reading: Any) -> Prepared:
    """The response alone, as `fit` reads it."""
    left = split_outside(formula, "~")[0][0]
    with warnings.catch_warnings(action="ignore", category=PriorwiseWarning):  # of the blank rows
        return prepare(f"{left} ~ 1", frame, binary=family.binary, family=family, **reading)
