"""Adaptive selection probabilities (Łatuszyński, Roberts and Rosenthal 2013), in warm-up alone.

A column is large when β² × information passes a bar. Visits go to those that sometimes are.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.shrinkage.iteration import ShrinkageMoves
from priorwise.inference.mcmc.shrinkage.pair_moves import PAIR
from priorwise.inference.mcmc.shrinkage.target import MOST_MEMBERS, ShrinkageTarget
from priorwise.inference.reductions.expansion import row_curvatures
from priorwise.inference.target.density import Records
from priorwise.inference.target.problem import Problem
from priorwise.inference.thresholds import CLOSE_COLUMNS, WHOLE_BLOCK
from priorwise.numerics.arrays import Booleans, Floats, Integers

_LARGE_MEMBERS, _NEIGHBOURS, _RANDOM_MEMBERS = 20, 20, 4  # in a block move, on average and at most
_RELATED = 0.4  # a correlation, below which columns are not neighbours
_PARTNERS = 8  # of one column, in swaps and trades
_LEADERS = 256  # columns whose correlations with all others are found


def set_curvature(
    problem: Problem, target: ShrinkageTarget, thetas: Floats, eta: Floats | None
) -> None:
    """Fit curvature × exp(powers @ θ) to its draws. Only an error law knows its powers."""
    if problem.model.triangle is not None:
        return
    eta = np.array([*map(problem.predictors, thetas)]) if eta is None else eta
    log_sigma = thetas[:, target.dense.sigma]
    curvature = row_curvatures(problem.model, eta, log_sigma, target.predictor)[1]
    scales = slice(problem.width, problem.free)
    if not problem.power:
        logs = thetas[:, scales] - thetas[:, scales].mean(axis=0)
        moments = logs.T @ logs + 0.1 * np.eye(logs.shape[1])
        powers = np.linalg.solve(moments, logs.T @ np.log(curvature.sum(axis=1)))
        target.powers[scales] = np.clip(powers, -2, 0)
    target.curvature[:] = np.exp(-thetas @ target.powers) @ curvature / len(thetas)


def tune(problem: Problem, target: ShrinkageTarget, thetas: Floats) -> ShrinkageMoves:
    """Set the columns' records from draws (draws, len(θ)), and plan an iteration."""
    priors, width = target.priors, problem.width
    columns, square = target.columns[:, : len(target.curvature)], thetas[:, :width] ** 2
    weight = target.curvature * np.exp(np.median(thetas @ target.powers))
    priors["information"] = information = np.einsum("ji,ji,i->j", columns, columns, weight)
    # A constant column has no information, and its prior alone gives it a size.
    resolution = np.divide(4, information, out=np.ones(width), where=information > 0)
    priors["reach"] = np.sqrt(resolution + square.mean(axis=0))

    sizes = square * information * (priors["table"] >= 0)
    bar = max(4.0, np.quantile(sizes, 1 - _LARGE_MEMBERS / width) if width > _LARGE_MEMBERS else 0)
    large, believed = np.mean(sizes > bar, axis=0), _believed(problem, target)
    priors["large_rate"] = np.minimum(0.03 + large, 0.5)
    fixed = priors["table"] < 0  # in variance; a smooth's or a small group's columns are among them
    regular = believed.any(axis=1) | (fixed if fixed.sum() <= MOST_MEMBERS else priors["root"] == 0)
    prominence = np.where(regular, 1, large)
    leaders = np.argsort(-prominence - believed.any(axis=1))[:_LEADERS]
    leaders = leaders[prominence[leaders] > 0.05]
    correlation = _correlations(columns, weight, information, leaders)
    closeness = np.minimum(2 * prominence[leaders] @ np.square(correlation**2), 1)
    presence = _cut(regular.astype(float), 0.6 * MOST_MEMBERS)
    presence += _cut(closeness * ~regular, _NEIGHBOURS)
    presence += 1 if width <= WHOLE_BLOCK else _RANDOM_MEMBERS / width
    priors["presence"] = np.minimum(presence, 1)

    trades = _trades(target, believed, leaders, correlation, thetas)
    close = np.any(np.abs(correlation) > CLOSE_COLUMNS)
    needed = width <= WHOLE_BLOCK or close or problem.heavy.any()
    swaps = _swaps(priors, leaders, correlation)
    bounded = np.flatnonzero(np.isfinite(priors["low"]) | np.isfinite(priors["high"])).repeat(2)
    return ShrinkageMoves(_order(large), bounded, swaps, trades, bar, 1.0 if needed else 0.2, 1.0)


def _correlations(columns: Floats, weight: Floats, square: Floats, leaders: Integers) -> Floats:
    """Of each leader with every other column; 0 where they are not related."""
    norm = np.sqrt(np.fmax(square, 1e-300))
    correlation = (columns[leaders] * weight / norm[leaders, None]) @ columns.T / norm
    correlation[np.arange(len(leaders)), leaders] = 0
    return correlation * (np.abs(correlation) >= _RELATED)


def _cut(chances: Floats, budget: float) -> Floats:
    """The chances, cut in proportion if their sum is over the budget."""
    return chances * min(1, budget / max(chances.sum(), 1))


def _believed(problem: Problem, target: ShrinkageTarget) -> Booleans:
    """(columns, sites): where a site has components and names only a few columns."""
    named = target.columns[:, len(target.curvature) :] != 0
    return named & problem.heavy & (named.sum(axis=0) <= WHOLE_BLOCK)


def _order(large: Floats) -> Integers:
    """A sweep that returns at even gaps to the columns that are only sometimes large.

    That gives about 40% more effective draws per second on the horseshoe benchmark.
    """
    width = len(large)
    visits = 1 + np.rint(_cut(24 * large * (1 - large), 0.15 * width + 8)).astype(np.int64)
    column = np.repeat(np.arange(width), visits)
    turn = np.arange(len(column)) - np.repeat(np.cumsum(visits) - visits, visits)
    return column[np.argsort((turn + column / width) / visits[column], kind="stable")]


def _partners(correlation: Floats, allowed: Booleans) -> Integers:
    """The allowed columns that are most correlated, and all copies beyond those."""
    size = np.abs(correlation) * allowed
    related = np.flatnonzero(size)
    ranked = related[np.argsort(-size[related])]
    return ranked[: max(_PARTNERS, np.count_nonzero(size > 1 - 1e-6))]


def _swaps(priors: Records, leaders: Integers, correlation: Floats) -> Records:
    pairs = []
    close = np.abs(correlation) > CLOSE_COLUMNS
    for row in np.flatnonzero(close.any(axis=1) & (priors["table"][leaders] >= 0)):
        j = leaders[row]
        alike = (priors["table"] == priors["table"][j]) & close[row]  # in the same block
        for k in _partners(correlation[row], alike):
            ratio = np.copysign(priors["root"][j] / priors["root"][k], correlation[row, k])
            pairs.append((j, k, ratio, -1))
    return np.array(pairs, PAIR)


def _trades(
    target: ShrinkageTarget,
    believed: Booleans,
    leaders: Integers,
    correlation: Floats,
    thetas: Floats,
) -> Records:
    """Pair each belief's column with shrunk ones that could stand in, whose proposals widen."""
    priors, pairs = target.priors, []
    for row, site in np.argwhere(believed[leaders] & (priors["root"][leaders, None] == 0)):
        j, at = leaders[row], len(target.curvature) + site
        z = thetas[:, : len(priors)] @ target.columns[:, at] - target.dense.sites["location"][site]
        gap = np.sqrt(np.mean(z**2)) / target.columns[j, at]
        for k in _partners(correlation[row], (priors["table"] >= 0) & ~believed[:, site]):
            ratio = correlation[row, k] * np.sqrt(
                priors["information"][j] / priors["information"][k]
            )
            pairs.append((j, k, ratio, site))
            priors["reach"][k] = max(priors["reach"][k], abs(ratio * gap))
            priors["large_rate"][k] = max(priors["large_rate"][k], 0.3)
    return np.array(pairs, PAIR)
