"""What a forecast keeps of each series' last row: its residual, and how that moves with the draws.

The exact draws of a residual would give the row away, by their regression on the coefficients'. So
the row is rounded, in the posterior's principal directions, to a grid that costs a forecast a
hundredth of its variance at most. The mean residual is kept exactly, and noise stands in for what
the rounding takes from its draws. A fit and its saved file forecast from this same record.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.rows import GroupRows, Rows
from priorwise.model.errors import innovations, series_of
from priorwise.model.predictors import is_plain
from priorwise.numerics.arrays import Floats
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.result import Result

_COST = 0.01  # of the variance of one step ahead


@dataclass(frozen=True, eq=False)
class LastRows:
    """A stand-in for each series' last row."""

    rows: Rows
    blur: Floats  # the sd of the noise, to a power of two
    curved: Floats | None = None  # (rows, draws): what learned curves add besides


def last_rows(result: Result) -> LastRows:
    """For a fit whose errors are an autoregression."""
    if "last rows" in result.stored:
        return result.stored["last rows"]
    every, posterior = fitted_rows(result), result.posterior
    order, follows = series_of(every).in_order
    rows, typical = (
        every.take(order[~np.roll(follows, -1)]),
        np.median(posterior.hyperparameters, (0, 1)),
    )
    plain, curved = is_plain(rows), None
    if rows.curved:
        curved = np.ascontiguousarray(PredictorDraws(result).curved(rows.curved))
        rows = replace(rows, matrix=rows.matrix * plain, curved=None)
    draws = np.ascontiguousarray(posterior.coefficients).reshape(result.draw_count, -1)
    main, *others = (draws[:, predictor.columns] for predictor in result.model.predictors)
    eta, width = mean_predictors(result, rows), min(main.shape) + len(rows.groups)
    share = innovations(result.model, every, typical).sds.min() * np.sqrt(12 * _COST / width)
    grid = share * (np.exp(eta[1]) if others else typical[0]) / np.sqrt(rows.size)
    matrix, lost = _rounded(rows.matrix, result.prepared.column_mean * plain, main, grid[:, None])
    groups, further = [], []
    for members, effects in zip(rows.groups, posterior.effects, strict=True):
        own = _to_grid(members.value, grid / effects.std(axis=(0, 1))[members.level])
        groups.append(GroupRows(members.level, own if np.ptp(members.value) else members.value))
    for last, whole, delta in zip(rows.further, every.further, others, strict=True):  # of log sigma
        columns = _rounded(last.matrix, whole.matrix.mean(axis=0), delta, share / 2)[0]
        offset = _to_grid(eta[1], share / 2) - columns @ delta.mean(axis=0)
        further.append(replace(last, matrix=columns, offset=offset))
    near = replace(
        rows, matrix=matrix, groups=tuple(groups), offset=0 * grid, position=0 * rows.position,
        further=tuple(further),
    )  # fmt: skip
    moved = mean_predictors(result, near)
    response = moved[0] + (rows.response - eta[0]) * np.exp(np.sum(moved[1:] - eta[1:], axis=0))
    blur = np.exp2(np.rint(np.log2(lost + 1e-300)))
    return LastRows(replace(near, response=response), blur, curved)


def _rounded(matrix: Floats, centre: Floats, draws: Floats, grid: Floats) -> tuple[Floats, Floats]:
    """In the principal directions of its coefficients' draws; and the sd that each row loses."""
    sd = np.fmax(draws.std(axis=0), np.finfo(float).tiny)
    _, spread, axes = np.linalg.svd((draws - draws.mean(0)) / sd / len(draws) ** 0.5, False)
    loadings = (matrix - centre) * sd @ axes.T * spread
    rounded = _to_grid(loadings, grid)
    near = centre + rounded / np.fmax(spread, 1e-300) @ axes / sd
    return near, np.linalg.norm(loadings - rounded, axis=1)


def _to_grid(values: Floats, grid: Floats) -> Floats:
    return np.rint(values / grid) * grid
