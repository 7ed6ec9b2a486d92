"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024), by row.

The largest min(S/5, 3√S) of S ratios become quantiles of a generalised Pareto law fitted to them.

The tests hold `smooth` to arviz-stats' `psislw`, which is not called here for two reasons. In
version 0.8 it raises on a row whose largest ratios tie, as those of a perfectly predicted row do,
and so loses every other row. And importing it takes 0.5 to 0.7 s, beside 10 ms for a small `loo`.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.numerics.arrays import Floats

_FEWEST_TAIL = 5
_FACTORS = 8  # multiplied before one logarithm is taken. They overflow only if k is far past 1


def largest_reliable_shape(draws: int) -> float:
    """The Pareto k above which so many draws cannot be trusted."""
    return min(1 - 1 / math.log10(draws), 0.7)


def smooth(log_ratios: Floats) -> tuple[Floats, Floats]:
    """Weights that sum to one along each row, and each row's Pareto k."""
    weights = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    start = -1 - _tail_length(weights.shape[1])
    places = np.argpartition(weights, start, axis=1)[:, start:]
    places = np.take_along_axis(places, np.take_along_axis(weights, places, 1).argsort(), 1)
    tail, shape = _smooth_tail(np.take_along_axis(weights, places, 1))
    np.put_along_axis(weights, places[:, 1:], tail, 1)
    return weights / weights.sum(axis=1, keepdims=True), shape


def leave_one_out(log_densities: Floats, power: Floats) -> Floats:
    """(3, rows): the log of each row's mean density, weighted and plain; and Pareto's k.

    The weights are `smooth` of -power × log density. The draws are reordered in place.
    """
    length = _tail_length(log_densities.shape[1])
    log_densities.partition(length)
    log_densities[:, : length + 1].sort()
    least, top = log_densities[:, 0], log_densities.max(axis=1)
    weights = np.exp((least[:, None] - log_densities) * power[:, None])
    if (power == 1).all() and (top - least < 700).all():  # which saves the second exponential
        density = np.exp(least - top)[:, None] / weights
    else:
        density = np.exp(log_densities - top[:, None])
    tail, shape = _smooth_tail(weights[:, length::-1])
    weights[:, :length] = tail[:, ::-1]
    with np.errstate(divide="ignore"):
        weighted = top + np.log(np.vecdot(weights, density) / weights.sum(axis=1))
    weighted = np.fmax(weighted, least)  # against underflow
    return np.array([weighted, top + np.log(density.mean(axis=1)), shape])


def _tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * math.sqrt(draws)))


def _smooth_tail(largest: Floats) -> tuple[Floats, Floats]:
    """For rising ratios that end at 1: all but the first, smoothed; and Pareto's k."""
    cut, tail, length = largest[:, :1], largest[:, 1:], largest.shape[1] - 1
    if length < _FEWEST_TAIL:
        return tail.copy(), np.full(len(tail), np.inf)
    with np.errstate(all="ignore"):
        shape, scale = _fit_pareto(tail - cut)
        log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
        fitted = cut + (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
    # A fit fails on ties: harmless among nearly even weights, and fatal among vanishing ones.
    shape = np.where(np.isfinite(shape), shape, np.where(cut[:, 0] > 0.1, 0.0, np.inf))
    return np.where(np.isfinite(fitted), np.minimum(fitted, 1), tail), shape


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Zhang and Stephens' (2009) shape and scale for sorted rows, with k drawn towards 1/2."""
    length = excess.shape[1]
    points = 30 + int(math.sqrt(length))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[:, -1:] + steps / (3 * excess[:, int(length / 4 + 0.5) - 1, None])
    shapes = _mean_logs(rates, excess)
    profile = length * (np.log(-rates / shapes) - shapes - 1)
    belief = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = np.sum(belief * rates, axis=1) / belief.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (length * shape + 5) / (length + 10), -shape / rate


def _mean_logs(rates: Floats, excess: Floats) -> Floats:
    """(rows, rates): the mean of log(1 - rate × excess) along each row of excesses."""
    rows, length = excess.shape
    padded = np.ones((rows, 2, length + -length % _FACTORS))
    padded[:, 1, :length], padded[:, 1, length:] = excess, 0
    factors = np.stack([np.ones(rates.shape), -rates], axis=1)
    products = (padded.mT @ factors).reshape(rows, _FACTORS, -1, rates.shape[1]).prod(axis=1)
    return np.log(products).sum(axis=1) / length
