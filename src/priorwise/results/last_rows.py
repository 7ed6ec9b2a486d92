"""What a forecast keeps of each series' last row: its residual, and how that moves with the draws.

The exact draws of a residual would give the row away, by their regression on the coefficients'. So
the row is rounded, in the posterior's principal directions, to a grid that costs a forecast a
hundredth of its variance at most. The mean residual is kept exactly, and noise stands in for what
the rounding takes from its draws. What learned curves add to the row would give away their recent
inputs, and is rounded likewise. A fit and its saved file forecast from this same record.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.glimpse import spread
from priorwise.data.rows import GroupRows, Rows
from priorwise.model.errors import innovations, series_of
from priorwise.model.predictors import is_plain
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import typical_values
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.result import Result

_COST = 0.01  # of the variance of one step ahead
_CURVED_ROWS = 50  # spread over the fitted ones, whose curves give the principal directions
_CURVE_DIRECTIONS = 4  # for each learned curve


@dataclass(frozen=True, eq=False)
class LastRows:
    """A stand-in for each series' last row."""

    rows: Rows
    blur: Floats  # the sd of the noise, to a power of two
    curved: Floats | None = None  # (rows, draws): what learned curves add, about its mean


def last_rows(result: Result) -> LastRows:
    """For a fit whose errors are an autoregression."""
    if "last rows" in result.stored:
        return result.stored["last rows"]
    every, posterior = fitted_rows(result), result.posterior
    (order, follows), typical = series_of(every).in_order, typical_values(result)
    rows, directions = every.take(order[~np.roll(follows, -1)]), _curved_directions(result, every)
    step = typical[0] * innovations(result.model, every, typical).sds.min() / np.sqrt(rows.size)
    terms = rows.matrix.shape[1] + len(rows.groups) + len(directions)
    grid = step * np.sqrt(12 * _COST / terms)
    matrix, lost = _rounded_columns(result, rows, grid)
    groups = []
    for members, effects in zip(rows.groups, posterior.effects, strict=True):
        own = _to_grid(members.value, grid / effects.std(axis=(0, 1))[members.level])
        groups.append(GroupRows(members.level, own if np.ptp(members.value) else members.value))
    near = replace(rows, matrix=matrix, groups=tuple(groups), curved=None)
    near, curved = replace(near, offset=0 * step, position=0 * rows.position), None
    if rows.curved:
        exact = _centred(PredictorDraws(result).curved(rows.curved))
        curved = _to_grid(exact @ directions.T / result.draw_count, grid[:, None]) @ directions
        lost = np.hypot(lost, (exact - curved).std(axis=1))
    response = rows.response + (mean_predictors(result, near) - mean_predictors(result, rows))[0]
    blur = np.exp2(np.rint(np.log2(lost + 1e-300)))
    return LastRows(replace(near, response=response), blur, curved)


def _rounded_columns(result: Result, rows: Rows, grid: Floats) -> tuple[Floats, Floats]:
    """The matrix without its learned curves, and the sd that rounding takes from each row's eta."""
    plain, coefficients = is_plain(rows), result.posterior.coefficients
    draws = np.ascontiguousarray(coefficients).reshape(result.draw_count, -1)
    sd = np.fmax(draws.std(axis=0), np.finfo(float).tiny)
    _, sizes, axes = np.linalg.svd((draws - draws.mean(0)) / sd / len(draws) ** 0.5, False)
    centre = result.prepared.column_mean * plain
    loadings = (rows.matrix * plain - centre) * sd @ axes.T * sizes
    rounded = _to_grid(loadings, grid[:, None])
    matrix = centre + rounded / np.fmax(sizes, 1e-300) @ axes / sd
    return matrix, np.linalg.norm(loadings - rounded, axis=1)


def _curved_directions(result: Result, rows: Rows) -> Floats:
    """(directions, draws), each with an sd of 1: the principal components of what curves add."""
    if (curved := rows.take(spread(len(rows.size), _CURVED_ROWS)).curved) is None:
        return np.zeros((0, result.draw_count))
    axes = np.linalg.svd(_centred(PredictorDraws(result).curved(curved)), False)[2]
    return axes[: _CURVE_DIRECTIONS * len(result.model.curves)] * result.draw_count**0.5


def _centred(draws: Floats) -> Floats:
    return np.ascontiguousarray(draws - draws.mean(axis=1, keepdims=True))


def _to_grid(values: Floats, grid: Floats) -> Floats:
    return np.rint(values / grid) * grid
