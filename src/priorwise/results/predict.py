"""The response at new rows: its mean, and intervals for that and for a new observation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priorwise.data.design.design import Encoded
from priorwise.data.rows import Rows
from priorwise.errors import warn
from priorwise.families import Gaussian, Lognormal
from priorwise.inference.posterior import Exact
from priorwise.numerics.arrays import Floats
from priorwise.numerics.threads import on_cores
from priorwise.results.amount import Logarithm
from priorwise.results.drawn_intervals import describe_means, drawn_intervals, spreads_with_noise
from priorwise.results.forecast import forecasts
from priorwise.results.intervals import percent, tails
from priorwise.results.levels import predict_levels
from priorwise.results.many_rows import from_cumulants, suits
from priorwise.results.predictive import shared_levels
from priorwise.results.predictor import (
    PredictorDraws,
    as_one_new_group,
    centre,
    distinct,
    exact_chunks,
    mean_predictors,
)
from priorwise.results.response_scale import logarithm_to_undo, mean_amounts, no_mean
from priorwise.results.result import Result
from priorwise.results.times import NO_MEAN, time_label

_USUAL_ENDS = tails(0.95)  # by which a mean from cumulants is checked, if no interval is asked for
_NATURAL = Logarithm(constant=0, slope=1, shift=0, unit=1)


def predict(
    result: Result, data: Any, prob: float = 0.95, intervals: bool = True, scale: str = "formula"
) -> pd.DataFrame:
    """One row for each row of the data. An incomplete row's numbers are NaN."""
    logarithm = logarithm_to_undo(result, scale)
    if result.design.levels:
        return predict_levels(result, data, prob, bool(intervals))
    ends = tails(prob)
    wanted = ends if intervals else None

    def values(rows: Rows) -> Floats:
        # Each new group has the same law, so all get the same draws, whatever their order.
        rows = as_one_new_group(rows)
        if rows.series:
            return _forecast(result, rows, data, wanted, logarithm)
        if logarithm:
            return _amounts(result, rows, wanted, logarithm)
        return row_intervals(result, rows, ends) if intervals else row_means(result, rows)[:, None]

    table = prediction_table(result.design.encode(data), values, wanted)
    if np.isinf(table["mean"]).any():
        warn(no_mean(result) if logarithm else NO_MEAN)
    return table.rename_axis(columns=time_label(result.model.family))


def prediction_table(
    encoded: Encoded, values: Callable[[Rows], Floats], ends: tuple[float, float] | None
) -> pd.DataFrame:
    """Label the complete rows' values: means alone, or with `ends` those of `row_intervals`."""
    labels = ["mean"]
    if ends:
        labels += ["mean_sd", *(f"{of}_{percent(end)}" for of in ("mean", "new") for end in ends)]
    cells = values(encoded.rows) if len(encoded.rows.size) else np.empty((0, len(labels)))
    if not encoded.complete.all():
        found, cells = cells, np.full((len(encoded.complete), len(labels)), np.nan)
        cells[encoded.complete] = found
    table = pd.DataFrame(cells, encoded.index, labels, copy=False)
    table["extrapolated"] = encoded.extrapolated
    return table


def row_means(result: Result, rows: Rows) -> Floats:
    """The posterior mean of each row's mean response."""
    if result.model.family.identity_link:
        return mean_predictors(result, rows)[0]
    if (amounts := _as_amounts(result, rows, _USUAL_ENDS)) is not None:
        return _amounts(amounts, rows, None, _NATURAL)[:, 0]

    def from_draws(rows: Rows) -> Floats:
        predictor = PredictorDraws(result)
        first, place = distinct(rows)
        return predictor.table(lambda at: predictor.means(rows, first[at]).mean(1), len(first))[
            place
        ]

    if not suits(result, rows, _USUAL_ENDS):
        return from_draws(rows)
    return _completed(from_cumulants(result, rows, _USUAL_ENDS, False)[:, 0], rows, from_draws)


def row_intervals(result: Result, rows: Rows, ends: tuple[float, float]) -> Floats:
    """For each row: the mean, its sd, its interval, and a new observation's interval."""
    exact, family = result.posterior.exact, result.model.family
    if exact is not None and family.gaussian and not rows.groups:
        return np.concatenate([*on_cores(partial(_exact, exact, rows, ends), exact_chunks(rows))])
    if (amounts := _as_amounts(result, rows, ends)) is not None:
        return _amounts(amounts, rows, ends, _NATURAL)
    from_draws = partial(_from_draws, result, ends)
    if not suits(result, rows, ends):
        return from_draws(rows)
    return _completed(from_cumulants(result, rows, ends, True), rows, from_draws)


def _completed(table: Floats, rows: Rows, from_draws: Callable[[Rows], Floats]) -> Floats:
    """With the rows that the cumulants left over."""
    if len(rest := np.flatnonzero(np.isnan(table.reshape(len(table), -1)[:, 0]))):
        table[rest] = from_draws(rows.take(rest))
    return table


def _as_amounts(result: Result, rows: Rows, ends: tuple[float, float]) -> Result | None:
    """A lognormal fit as the Gaussian fit of a logarithm, if that is quicker for these rows."""
    if not isinstance(result.model.family, Lognormal):
        return None
    gaussian = replace(result, model=replace(result.model, family=Gaussian()))
    return gaussian if suits(gaussian, rows, ends) else None


def _amounts(
    result: Result, rows: Rows, ends: tuple[float, float] | None, logarithm: Logarithm
) -> Floats:
    """`row_intervals`, or the means alone, of the amount under a logarithm."""

    def from_draws(rows: Rows) -> Floats:
        predictor, (first, place) = PredictorDraws(result), distinct(rows)

        def describe(part: slice) -> Floats:
            eta, size = predictor(rows, first[part]), rows.size[first[part]]
            means = mean_amounts(result, logarithm, eta, predictor.scale, size)
            return describe_means(means, ends) if ends else means.mean(axis=1, keepdims=True)

        return predictor.table(describe, len(first))[place]

    own = ends or _USUAL_ENDS
    if result.model.family.gaussian and logarithm.slope > 0 and suits(result, rows, own):
        table = from_cumulants(result, rows, own, False, logarithm)[:, : 4 if ends else 1]
        table = _completed(table, rows, from_draws)
    else:
        table = from_draws(rows)
    if not ends:
        return table
    return np.hstack([table, np.sort(logarithm(row_intervals(result, rows, ends)[:, 4:]))])


def _from_draws(result: Result, ends: tuple[float, float], rows: Rows) -> Floats:
    first, place = distinct(rows)
    return drawn_intervals(result, rows.take(first), ends)[place]


def _exact(exact: Exact, rows: Rows, ends: tuple[float, float], part: slice) -> Floats:
    mean = exact.linear(rows.matrix[part])
    new = exact.linear(rows.matrix[part], noise=1 / rows.size[part])
    offset = rows.offset[part]
    bounds = [law.ppf(end) + offset for law in (mean, new) for end in ends]
    return np.column_stack([centre(mean) + offset, mean.sd, *bounds])


def _forecast(
    result: Result, rows: Rows, data: Any, ends: tuple[float, float] | None,
    logarithm: Logarithm | None,
) -> Floats:  # fmt: skip
    """`row_intervals`, or the means alone, for rows that have a place in a series."""
    predictor, table = PredictorDraws(result), np.empty((len(rows.size), 6 if ends else 1))
    errors = special.ndtri(shared_levels(result, predictor))
    for at, mean, sd in forecasts(result, predictor, rows, data):
        own = mean_amounts(result, logarithm, mean, sd, rows.size[at]) if logarithm else mean
        table[at, 0] = own.mean(axis=1)
        if ends:
            table[at, 1:] = spreads_with_noise(mean, sd * errors, rows.size[at], ends)
        if ends and logarithm:
            table[at] = np.hstack([describe_means(own, ends), np.sort(logarithm(table[at, 4:]))])
    return table
