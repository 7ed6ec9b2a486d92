"""The response at new rows: its mean, and intervals for that and for a new observation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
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
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.inference.posterior import Exact
from priorwise.numerics.arrays import Floats
from priorwise.results.amount import Logarithm
from priorwise.results.forecast import forecasts
from priorwise.results.intervals import percent, rough_quantiles, tails
from priorwise.results.levels import predict_levels
from priorwise.results.many_rows import from_cumulants, suits
from priorwise.results.predictive import Predictive, shared_errors
from priorwise.results.predictor import (
    PredictorDraws,
    as_one_new_group,
    centre,
    distinct,
    exact_chunks,
    mean_predictors,
    slices,
)
from priorwise.results.response_scale import logarithm_to_undo, mean_amounts, no_mean
from priorwise.results.result import Result
from priorwise.results.times import NO_MEAN, new_times, time_label

REPLICATES = 4  # new responses for each draw, where nothing quicker gives their quantiles
_ROWS_AT_ONCE, _JOINT_ROWS = 8192, 1024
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
        parts = predictor.chunks(len(rows.matrix))
        return np.concatenate([predictor.means(rows, part).mean(1) for part in parts])

    if not suits(result, rows, _USUAL_ENDS):
        return from_draws(rows)
    return _completed(from_cumulants(result, rows, _USUAL_ENDS, False)[:, 0], rows, from_draws)


def row_intervals(result: Result, rows: Rows, ends: tuple[float, float]) -> Floats:
    """For each row: the mean, its sd, its interval, and a new observation's interval."""
    exact, family = result.posterior.exact, result.model.family
    if exact is not None and family.gaussian and not rows.groups:
        return np.concatenate([_exact(exact, rows, part, ends) for part in exact_chunks(rows)])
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
        predictor, (first, place), found = PredictorDraws(result), distinct(rows), []
        for at in (first[part] for part in predictor.chunks(len(first))):
            eta, size = predictor(rows, at), rows.size[at]
            means = mean_amounts(result, logarithm, eta, predictor.scale, size)
            found.append(_describe(means, ends) if ends else means.mean(axis=1, keepdims=True))
        return np.concatenate(found)[place]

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
    family = result.model.family
    first, place = distinct(rows)
    find = _linked_intervals if family.mean_is_linked else _joint_intervals
    find = find if family.has_quantiles else _drawn_intervals
    find = _location_intervals if family.error_law else find
    find = _time_intervals if is_timed(family) else find
    parts = (rows.take(first[part]) for part in slices(len(first), _ROWS_AT_ONCE))
    predictor = PredictorDraws(result)
    return np.concatenate([find(result, predictor, part, ends) for part in parts])[place]


def _exact(exact: Exact, rows: Rows, part: slice, ends: tuple[float, float]) -> Floats:
    mean = exact.linear(rows.matrix[part])
    new = exact.linear(rows.matrix[part], noise=1 / rows.size[part])
    offset = rows.offset[part]
    bounds = [law.ppf(end) + offset for law in (mean, new) for end in ends]
    return np.column_stack([centre(mean) + offset, mean.sd, *bounds])


def _location_intervals(
    result: Result, predictor: PredictorDraws, rows: Rows, ends: tuple[float, float]
) -> Floats:
    """Every row uses the same errors."""
    family, errors = result.model.family, shared_errors(result, predictor, rows)
    table = np.empty((len(rows.matrix), 6))
    for part in predictor.chunks(len(table)):
        eta = predictor(rows, part)
        noise = family.row_scale(eta, predictor.scale) * errors
        table[part, 1:] = spreads_with_noise(family.mean(eta), noise, rows.size[part], ends)
    table[:, 0] = row_means(result, rows)
    return table


def _forecast(
    result: Result, rows: Rows, data: Any, ends: tuple[float, float] | None,
    logarithm: Logarithm | None,
) -> Floats:  # fmt: skip
    """`row_intervals`, or the means alone, for rows that have a place in a series."""
    predictor, table = PredictorDraws(result), np.empty((len(rows.size), 6 if ends else 1))
    generator = np.random.default_rng(result.stream("new observations"))
    errors = special.ndtri((generator.permutation(predictor.count) + 0.5) / predictor.count)
    for at, mean, sd in forecasts(result, predictor, rows, data):
        own = mean_amounts(result, logarithm, mean, sd, rows.size[at]) if logarithm else mean
        table[at, 0] = own.mean(axis=1)
        if ends:
            table[at, 1:] = spreads_with_noise(mean, sd * errors, rows.size[at], ends)
        if ends and logarithm:
            table[at] = np.hstack([_describe(own, ends), np.sort(logarithm(table[at, 4:]))])
    return table


def _drawn_intervals(
    result: Result, predictor: PredictorDraws, rows: Rows, ends: tuple[float, float]
) -> Floats:
    """For any family: each row draws new responses, from a stream that starts afresh for it."""
    family, table = result.model.family, np.empty((len(rows.matrix), 6))
    for part in predictor.chunks(len(table)):
        eta = predictor(rows, part)
        means = family.mean_response(eta, predictor.scale, rows.size[part, None])
        table[part, :4] = _describe(np.array(means), ends)
        for row, own, size in zip(table[part], eta, rows.size[part], strict=True):
            generator = np.random.default_rng(result.stream("new observations"))
            scale = np.tile(predictor.scale, REPLICATES)
            new = family.sample(
                np.tile(own, REPLICATES), np.full(len(scale), size), scale, generator
            )
            row[4:] = np.quantile(new, ends, method="inverted_cdf")
    return table


def _time_intervals(
    result: Result, predictor: PredictorDraws, rows: Rows, ends: tuple[float, float]
) -> Floats:
    """Each draw gives every row its time at one of some evenly spaced survival probabilities."""
    generator = np.random.default_rng(result.stream("new observations"))
    levels = (generator.permutation(predictor.count) + 0.5) / predictor.count
    family, table = result.model.family, np.empty((len(rows.matrix), 6))
    for part in predictor.chunks(len(table)):
        eta, size = predictor(rows, part), rows.size[part, None]
        table[part, :4] = _describe(family.mean_response(eta, predictor.scale, size), ends)
        new = new_times(family, eta, size, predictor.scale, levels)
        table[part, 4:] = np.quantile(new, ends, axis=1, method="inverted_cdf").T
    return table


def spreads_with_noise(eta: Floats, noise: Floats, size: Floats, ends: tuple[float, ...]) -> Floats:
    """Each row's sd and interval, then the interval with noise / √size added. It overwrites eta."""
    interval, (mean, sd) = rough_quantiles(eta, ends), _moments(eta)
    eta += noise if (size == 1).all() else noise * size[:, None] ** -0.5
    return np.column_stack([sd, interval, mean[:, None] + rough_quantiles(eta, ends)])


def _moments(draws: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and sd. The rows are left centred."""
    mean = draws.mean(1)
    draws -= mean[:, None]
    return mean, np.sqrt(np.vecdot(draws, draws) / (draws.shape[1] - 1))


def _describe(means: Floats, ends: tuple[float, float]) -> Floats:
    """Each row's mean, sd and interval. It overwrites the draws."""
    if np.isinf(means).any():
        with np.errstate(invalid="ignore"):
            interval = np.quantile(means, ends, axis=1, method="inverted_cdf").T
            return np.column_stack([*_moments(means), interval])
    interval = rough_quantiles(means, ends)
    return np.column_stack([*_moments(means), interval])


def _joint_intervals(
    result: Result, predictor: PredictorDraws, rows: Rows, ends: tuple[float, float]
) -> Floats:
    """For a mean that depends on several predictors, or on the scale too."""
    family, count = result.model.family, len(rows.matrix)
    new, table = Predictive(family, predictor.scale, ends), np.empty((count, 6))
    quantiles = np.empty((count, family.predictors, len(new.levels)))
    correlation = np.empty((count, family.predictors + 1, family.predictors + 1))
    for part in predictor.chunks(count):
        eta = predictor(rows, part)
        means = family.mean_response(eta, predictor.scale, rows.size[part, None])
        table[part, :4], eta = _describe(np.array(means), ends), eta.reshape(-1, predictor.count)
        quantiles[part] = rough_quantiles(eta, new.levels).reshape(quantiles[part].shape)
        correlation[part] = new.correlation(eta.reshape(len(means), -1, predictor.count))
    for part in slices(count, _JOINT_ROWS):
        table[part, 4:] = new.joint_interval(quantiles[part], correlation[part], rows.size[part])
    return table


def _linked_intervals(
    result: Result, predictor: PredictorDraws, rows: Rows, ends: tuple[float, float]
) -> Floats:
    parts = predictor.chunks(len(rows.matrix))
    etas = ((part, predictor(rows, part)) for part in parts)
    return linked_intervals(result.model.family, predictor.scale, etas, rows, ends)


def linked_intervals(
    family: Family,
    scale: Floats,
    etas: Iterable[tuple[slice, Floats]],
    rows: Rows,
    ends: tuple[float, float],
) -> Floats:
    """From draws of eta for each part of the rows. The inverse link rises, so quantiles follow."""
    new, table = Predictive(family, scale, ends), np.empty((len(rows.matrix), 6))
    drawn = (rows.size != 1) | (not family.has_trials)
    levels = np.append(ends, new.levels if drawn.any() else [])
    quantiles = np.empty((len(table), len(levels)))
    for part, eta in etas:
        quantiles[part] = rough_quantiles(eta, levels)
        table[part, 0], table[part, 1] = _moments(family.mean(eta))
    table[:, 2:4] = family.mean(quantiles[:, :2])
    table[:, 4:] = 1 - table[:, :1] < ends  # one trial is a success with probability `mean`
    if drawn.any():
        table[drawn, 4:] = new.interval(quantiles[drawn, 2:], rows.size[drawn])
    return table
