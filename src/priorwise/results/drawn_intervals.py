"""Each row's prediction from its own draws, in whichever way suits the family.

The columns are the mean response, its sd, its interval, and a new observation's interval.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices
from priorwise.numerics.threads import on_cores
from priorwise.results.intervals import rough_quantiles, select_quantiles
from priorwise.results.predictive import Predictive, shared_errors, shared_levels
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.result import Result
from priorwise.results.times import new_times

REPLICATES = 4  # new responses for each draw, where nothing quicker gives their quantiles
_SOLVED_ROWS = 1024  # whose new responses' quantiles are sought together

Ends = tuple[float, float]


def drawn_intervals(result: Result, rows: Rows, ends: Ends) -> Floats:
    family, predictor = result.model.family, PredictorDraws(result)
    if is_timed(family):
        return _of_times(result, predictor, rows, ends)
    if family.error_law:
        return _with_errors(result, predictor, rows, ends)
    if not family.has_quantiles:
        return _by_replicates(result, predictor, rows, ends)
    if family.mean_is_linked:
        predictor.expect(len(rows.size))
        given = predictor.scale, lambda part: predictor(rows, part), predictor.height
        return linked_intervals(family, *given, rows.size, ends)
    return _of_several_predictors(family, predictor, rows, ends)


def _of_times(result: Result, predictor: PredictorDraws, rows: Rows, ends: Ends) -> Floats:
    """Each draw gives every row its time at one of some evenly spaced survival probabilities."""
    family, levels = result.model.family, shared_levels(result, predictor)
    places = np.ceil(np.array(ends) * predictor.count).astype(int) - 1

    def describe(part: slice) -> Floats:
        eta, size = predictor(rows, part), rows.size[part, None]
        means = describe_means(predictor.mean_of(rows, part, eta), ends)
        new = new_times(family, eta, size, predictor.scale, levels)
        return np.hstack([means, np.sort(new)[:, places]])

    return predictor.table(describe, len(rows.size))


def _with_errors(result: Result, predictor: PredictorDraws, rows: Rows, ends: Ends) -> Floats:
    """Every row uses the same errors."""
    family, errors = result.model.family, shared_errors(result, predictor, rows)

    def describe(part: slice) -> Floats:
        eta = predictor(rows, part)
        noise = family.row_scale(eta, predictor.scale) * errors
        return spreads_with_noise(family.mean(eta), noise, rows.size[part], ends)

    spreads = predictor.table(describe, len(rows.size))
    return np.column_stack([mean_predictors(result, rows)[0], spreads])


def _by_replicates(result: Result, predictor: PredictorDraws, rows: Rows, ends: Ends) -> Floats:
    """For any family: each row draws new responses, from a stream that starts afresh for it."""
    family, scale = result.model.family, np.tile(predictor.scale, REPLICATES)

    def interval(eta: Floats, size: float) -> Floats:
        generator = np.random.default_rng(result.stream("new observations"))
        new = family.sample(np.tile(eta, REPLICATES), np.full(len(scale), size), scale, generator)
        return np.quantile(new, ends, method="inverted_cdf")

    def describe(part: slice) -> Floats:
        eta, size = predictor(rows, part), rows.size[part]
        means = np.array(predictor.mean_of(rows, part, eta))
        return np.hstack([describe_means(means, ends), [*map(interval, eta, size)]])

    return predictor.table(describe, len(rows.size))


def linked_intervals(
    family: Family, scale: Floats, etas: Callable[[slice], Floats], height: int, size: Floats,
    ends: Ends,
) -> Floats:  # fmt: skip
    """From draws of eta, `height` rows at a time. The inverse link rises, so quantiles follow."""
    new, counted = Predictive(family, scale, ends), (size != 1) | (not family.has_trials)
    levels = np.append(ends, new.levels)

    def describe(part: slice) -> Floats:
        eta = etas(part)
        found = rough_quantiles(eta, levels) if counted.any() else select_quantiles(eta, ends).T
        return np.column_stack([*_moments(family.mean(eta)), found])

    def solve(part: slice, found: Floats) -> Floats:
        interval = 1.0 * (1 - found[:, :1] < ends)  # one trial succeeds with the mean's probability
        if (own := counted[part]).any():
            interval[own] = new.interval(found[own, 4:], size[part][own])
        return np.hstack([found[:, :2], family.mean(found[:, 2:4]), interval])

    return _in_blocks(describe, solve, len(size), height)


def _of_several_predictors(
    family: Family, predictor: PredictorDraws, rows: Rows, ends: Ends
) -> Floats:
    """For a mean that depends on several predictors, or on the scale too."""
    new, count = Predictive(family, predictor.scale, ends), family.predictors

    def describe(part: slice) -> Floats:
        eta = predictor(rows, part)
        means = describe_means(np.array(predictor.mean_of(rows, part, eta)), ends)
        quantiles = rough_quantiles(eta.reshape(-1, predictor.count), new.levels)
        correlation = new.correlation(eta.reshape(len(eta), count, -1))
        return np.hstack([each.reshape(len(eta), -1) for each in (means, quantiles, correlation)])

    def solve(part: slice, found: Floats) -> Floats:
        means, quantiles, correlation = np.hsplit(found, [4, 4 + count * len(new.levels)])
        given = quantiles.reshape(len(found), count, -1), correlation.reshape(-1, *[count + 1] * 2)
        return np.hstack([means, new.joint_interval(*given, rows.size[part])])

    predictor.expect(len(rows.size))
    return _in_blocks(describe, solve, len(rows.size), predictor.height)


def _in_blocks(
    describe: Callable[[slice], Floats], solve: Callable[[slice, Floats], Floats], rows: int,
    height: int,
) -> Floats:  # fmt: skip
    """Draws are described `height` rows at a time, and a block of such chunks is then solved."""

    def task(block: slice) -> Floats:
        edges = [*range(block.start, block.stop, height), block.stop]
        return solve(block, np.concatenate([describe(slice(*own)) for own in pairwise(edges)]))

    return np.concatenate([*on_cores(task, slices(rows, max(_SOLVED_ROWS, height)))])


def spreads_with_noise(eta: Floats, noise: Floats, size: Floats, ends: Ends) -> Floats:
    """Each row's sd and interval, then the interval with noise / √size added. It overwrites eta."""
    new = eta + (noise if (size == 1).all() else noise * size[:, None] ** -0.5)
    intervals = *select_quantiles(eta, ends), *select_quantiles(new, ends)
    return np.column_stack([_moments(eta)[1], *intervals])


def describe_means(means: Floats, ends: tuple[float, ...]) -> Floats:
    """Each row's mean, sd and interval. It overwrites the draws."""
    if np.isinf(means).any():
        with np.errstate(invalid="ignore"):
            interval = np.quantile(means, ends, axis=1, method="inverted_cdf")
            return np.column_stack([*_moments(means), *interval])
    interval = select_quantiles(means, ends)
    return np.column_stack([*_moments(means), *interval])


def _moments(draws: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and sd. The rows are left centred."""
    mean = draws.mean(1)
    draws -= mean[:, None]
    return mean, np.sqrt(np.vecdot(draws, draws) / (draws.shape[1] - 1))
