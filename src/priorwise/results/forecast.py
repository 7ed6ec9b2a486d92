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
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.series import Source, errors_in, mean_and_sigma, sds_of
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


class _Case(NamedTuple):
    """Rows that are predicted from the same known ones."""

    at: Integers
    rows: Rows
    known: _Known
    law: Conditioning

    def draws(
        self, predictor: PredictorDraws, part: slice, noise: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Of their mean, plus this noise in sds; and of their error's sd, times √size."""
        mean, sigma = mean_and_sigma(predictor, self.rows, part)
        errors = noise + (self.law.mean(self.known.errors, part) if self.known.errors else 0.0)
        return mean + errors * sigma / self.rows.size[part, None] ** 0.5, sigma * self.law.sd(part)


def forecasts(
    result: Result, predictor: PredictorDraws, rows: Rows, data: Any
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """Some of the rows at a time, with draws of their mean and of their error's sd, times √size."""
    for case in _cases(result, predictor, rows, data):
        for part in predictor.chunks(len(case.at)):
            yield case.at[part], *case.draws(predictor, part)


def joint_forecasts(
    result: Result, predictor: PredictorDraws, rows: Rows, data: Any, generator: np.random.Generator
) -> Iterator[tuple[Integers, Floats]]:
    """Some of the rows at a time, with draws of responses that are jointly right.

    Errors are drawn for the new and the known rows together. What is left of a new one, after its
    regression on the known, has the conditional law (Hoffman and Ribak 1991).
    """
    cases = list(_cases(result, predictor, rows, data))
    used = [np.unique(case.law.known[case.law.known >= 0]) for case in cases]
    series = [series_of(rows), *(c.known.series.take(u) for c, u in zip(cases, used, strict=True))]
    errors, (place, *others) = _joint_errors(result, predictor, series, generator)
    for case, own, other in zip(cases, used, others, strict=True):
        known = np.zeros(len(case.known.series.time), np.int64)
        known[own] = other
        law = replace(case.law, known=np.where(case.law.known < 0, -1, known[case.law.known]))
        for part in predictor.chunks(len(case.at)):
            at = case.at[part]
            noise = errors[place[at]] - law.mean(errors.__getitem__, part)
            yield at, case.draws(predictor, part, noise)[0]


def _joint_errors(
    result: Result,
    predictor: PredictorDraws,
    sets: list[SeriesRows],
    generator: np.random.Generator,
) -> tuple[Floats, list[Integers]]:
    """In sigmas, one for each time of each series; and where each set's rows are among them."""
    assert result.model.errors is not None
    every = SeriesRows(*map(np.concatenate, zip(*((s.level, s.time) for s in sets), strict=True)))
    order, follows = every.in_order
    new = ~follows | (np.diff(every.time[order], prepend=-np.inf) >= 0.5)
    series, place = every.take(order[new]), np.empty(len(order), np.int64)
    place[order] = np.cumsum(new) - 1
    law = Conditioning.in_order(result.model.errors, predictor.values, series)
    errors = law.colour(generator.standard_normal((len(series.time), predictor.count)), series)
    return errors, np.split(place, np.cumsum([len(each.time) for each in sets])[:-1])


def _cases(result: Result, predictor: PredictorDraws, rows: Rows, data: Any) -> Iterator[_Case]:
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
        if len(at := np.flatnonzero(chosen)):
            own_rows, times = rows.take(at), known.series.time
            near = _nearest(result, own_rows, known, within)
            law = Conditioning.of(errors, predictor.values, series.time[at], near, times)
            yield _Case(at, own_rows, known, law)


def _visits(result: Result) -> SeriesRows:
    return series_of(result.model.rows) if result.model.rows else result.stored["visits"]


def _fitted(result: Result, predictor: PredictorDraws) -> _Known:
    errors, rows = result.model.errors, result.model.rows
    if errors and not errors.stationary:
        return _Known(_visits(result), errors_in(predictor, rows) if rows else None)
    last = last_rows(result)
    noise = np.random.default_rng(result.stream("last rows")).standard_normal(predictor.count)
    exact = errors_in(predictor, last.rows)
    noise -= noise.mean()

    def last_errors(at: Integers) -> Floats:
        curved = 0.0 if last.curved is None else last.curved[at, predictor.drawn]
        return exact(at) + (last.blur[at, None] * noise - curved) / sds_of(predictor, last.rows, at)

    return _Known(series_of(last.rows), last_errors)


def _supplied(result: Result, rows: Rows, data: Any) -> Rows | None:
    """The table's rows that have a response, if others have none."""
    design = result.design
    names = list(dict.fromkeys(design.recipe.formula.response.variables()))
    source = open_source(data, header=[*design.variables, *names])
    if not set(names) <= set(source.columns) or source.load(names).isna().any(axis=1).nunique() < 2:
        return None
    supplied = design.encode(data, response=True).rows
    same = rows.take(np.searchsorted(rows.position, supplied.position))  # whose numbering holds
    supplied, series = supplied.with_groups(same.all_groups), series_of(same)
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
