"""Prediction where errors depend on each other: a new row's error, given those known in its series.

A row that the fit has seen gets the regression's mean. A later time carries the last residual
forward, and a visit that a patient has not made follows from those made. A row whose response is
blank follows instead from the rows of its series in the same table that have one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorwise.data.opening import open_source
from priorwise.data.rows import Rows, SeriesRows
from priorwise.errors import PriorwiseError
from priorwise.model.errors import series_of
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.results.last_rows import last_rows
from priorwise.results.predictor import PredictorDraws, as_one_new_group
from priorwise.results.result import Result
from priorwise.results.series import Source, errors_in
from priorwise.structures.conditioning import Conditioning, neighbours

_OFF_STEP = 0.4  # of a step, from which a time cannot be said to be on one


class _Known(NamedTuple):
    """Rows that others are predicted from."""

    series: SeriesRows
    errors: Source | None  # None if they were not saved


def kept_for_forecasts(result: Result) -> dict[str, Any]:
    """What a saved fit holds for them: of patients, only which visits they made."""
    if (errors := result.model.errors) is None:
        return {}
    return {"last rows": last_rows(result)} if errors.stationary else {"visits": _visits(result)}


def forecasts(
    result: Result, predictor: PredictorDraws, rows: Rows, data: Any
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """Some of the rows at a time, with draws of their mean and of their error's sd, times √size."""
    errors, series = result.model.errors, series_of(rows)
    assert errors is not None
    _refuse(result, rows, np.isnan(series.time), "is not one that the fit could have had")
    fitted, blank = _fitted(result, predictor), np.zeros(len(rows.size), bool)
    cases = []
    if (supplied := _supplied(result, rows, data)) is not None:
        blank = ~np.isin(rows.position, supplied.position)
        blank &= np.isin(series.level, series_of(supplied).level)
        own = _Known(series_of(supplied), errors_in(predictor, supplied))
        cases.append((blank, _joined(own, fitted) if errors.stationary else own, True))
    for chosen, known, within in [*cases, (~blank, fitted, False)]:
        if not len(at := np.flatnonzero(chosen)):
            continue
        own_rows = rows.take(at)
        near = _nearest(result, own_rows, known, within)
        law = Conditioning.of(errors, predictor.values, series.time[at], near, known.series.time)
        for part in predictor.chunks(len(at)):
            carried = law.mean(known.errors, part) if known.errors else 0.0
            mean = predictor(own_rows, part) + carried / np.sqrt(own_rows.size[part, None])
            yield at[part], mean, predictor.scale * law.sd(part)


def _visits(result: Result) -> SeriesRows:
    return series_of(result.model.rows) if result.model.rows else result.stored["visits"]


def _fitted(result: Result, predictor: PredictorDraws) -> _Known:
    errors, rows = result.model.errors, result.model.rows
    if errors and not errors.stationary:
        return _Known(_visits(result), errors_in(predictor, rows) if rows else None)
    last = last_rows(result)
    noise = np.random.default_rng(result.stream("last rows")).standard_normal(predictor.count)
    exact, blur = errors_in(predictor, last.rows), last.blur * np.sqrt(last.rows.size)
    noise -= noise.mean()

    def last_errors(at: Integers) -> Floats:
        curved = 0.0 if last.curved is None else last.curved[at, predictor.drawn]
        return exact(at) + blur[at, None] * noise - curved * np.sqrt(last.rows.size[at, None])

    return _Known(series_of(last.rows), last_errors)


def _supplied(result: Result, rows: Rows, data: Any) -> Rows | None:
    """The table's rows that have a response, if others have none."""
    design = result.design
    names = list(dict.fromkeys(design.recipe.formula.response.variables()))
    source = open_source(data, header=[*design.variables, *names])
    if not set(names) <= set(source.columns) or source.load(names).isna().any(axis=1).nunique() < 2:
        return None
    supplied = as_one_new_group(design.encode(data, response=True).rows)
    series = series_of(rows).take(np.searchsorted(rows.position, supplied.position))
    twice = series.in_order[0][1:][np.abs(np.diff(series.keys)) < 0.5]
    _refuse(
        result, supplied, np.isin(np.arange(len(supplied.size)), twice), "repeats in its series"
    )
    return replace(supplied, series=series) if len(supplied.size) else None


def _joined(first: _Known, second: _Known) -> _Known:
    """Both, one after the other. Where both have a row, the first one's counts."""
    count, extra = len(first.series.time), np.flatnonzero(~_among(second.series, first.series))
    level = np.append(first.series.level, second.series.level[extra])

    def errors(at: Integers) -> Floats:
        assert first.errors is not None
        assert second.errors is not None
        later = second.errors(np.append(extra, 0)[np.maximum(at - count, 0)])
        return np.where(at[:, None] < count, first.errors(np.minimum(at, count - 1)), later)

    return _Known(
        SeriesRows(level, np.append(first.series.time, second.series.time[extra])), errors
    )


def _among(series: SeriesRows, known: SeriesRows) -> Booleans:
    """Whether each has a known row at its own time."""
    keys = series.level + 1j * series.time
    return np.searchsorted(known.keys, keys - 0.5j) < np.searchsorted(known.keys, keys + 0.5j)


def _nearest(result: Result, rows: Rows, known: _Known, within: bool) -> Integers:
    """The known rows that each follows from. Unless `within`, a fitted time follows from none."""
    errors, series = result.model.errors, series_of(rows)
    assert errors is not None
    before, after = neighbours(series, known.series, errors.neighbours)
    near = np.hstack([before, after]) if within or not errors.stationary else before
    near[_among(series, known.series) & (not within)] = -1
    gaps = (known.series.time[near] - series.time[:, None]) * (near >= 0)
    _refuse(
        result, rows, np.abs(gaps - np.rint(gaps)).max(axis=1) > _OFF_STEP, "lies between two steps"
    )
    if known.errors is None and (near >= 0).any():
        raise PriorwiseError(
            f"Row {rows.position[(near >= 0).any(axis=1).argmax()] + 1} is a new visit of a fitted "
            "patient. It follows from their other visits, and the fit was saved without its rows. "
            "Add those visits to the table, with their responses, and leave this response blank; "
            "or save with rows=True. For any such patient, leave the patient's column out."
        )
    return near


def _refuse(result: Result, rows: Rows, wrong: Booleans, why: str) -> None:
    if wrong.any() and (term := result.design.series):
        raise PriorwiseError(
            f"The {term.time.label} in row {rows.position[wrong.argmax()] + 1} {why}. The fit has "
            f"{term.describe()}. Correct or drop the row."
        )
