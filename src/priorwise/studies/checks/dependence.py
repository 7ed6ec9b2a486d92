"""Rows that are not independent: in a series, or in clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special
from scipy.linalg import solve_banded

from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.results.residuals import expected
from priorwise.studies.checks import remedies
from priorwise.studies.checks.arrangement import Series, Variable, joint_codes
from priorwise.studies.checks.finding import CHANCE, MATTERS, Finding
from priorwise.studies.checks.sample import Sample, Samples

_POSITIVE = 0.9  # the share of the test's level that is spent on positive autocorrelation
_ROWS_A_DEGREE, _DEGREES = 15, (3, 15)  # of the polynomial that stands for a curved effect
_SIMULATED = 4000  # errors at each correlation: enough to fix the bias of its estimate to 0.01
_FEWEST_ADJACENT = 100  # pairs, which fix a correlation to 0.1
_MANY_SERIES = 10  # with fewer, the residuals' own sandwich cuts them into blocks
_CROSSING = 0.25  # of neighbours in different clusters; with fewer, clusters hold the series
_LEAST_ALIKE = 0.03  # any region or school is a little alike; large ones widen even so


def autocorrelation(samples: Samples) -> Finding | None:
    """The correlation of each residual with the one before it in its series."""
    sample, tried = samples.first, samples.arranged.series
    if (member := _own_clusters(sample)) is not None:
        tried = [each for each in tried if _crossing(each, member).mean() > _CROSSING]
    if not tried:
        return Finding()
    residuals = expected(sample.limits)
    tried = tried if sample.share == 1 else [*map(_adjacent, tried)]
    tests = [(*_lag_test(sample, residuals, series), series) for series in tried]
    p_value, correlation, series = min(tests, key=lambda test: (max(test[0], 1e-6), -test[1]))
    found = Finding(correlation, min(p_value * len(tried), 1.0))
    if not found.p_value < CHANCE:
        return found
    alone, modelled = _autoregressive_widening(sample, series)
    if member is not None:  # whose width, against which both are taken, has that excess in it
        alone = modelled
    if alone.max() < MATTERS:
        return replace(found, widening=sample.sandwich.named(alone))
    widening = sample.sandwich.named(modelled, sample.sandwich.empirical(_blocks(series)))
    samples.spread.worth = (1 - correlation**2) / (1 + correlation**2)  # for their squares
    units = " and ".join(unit.name for unit in series.units if not unit.is_time)
    column = series.time.name if series.time and (units or series.timed) else ""
    misfit = (
        f"Each residual is correlated at {correlation:.2f} with the one before it, in "
        + (f"the order of {column}" if column else "the rows' order")
        + (f" within {units}." if units else ".")
    )
    remedy, advice = remedies.for_series(sample.result, series)
    if not (series.timed or series.units):
        advice += " But if the rows are sorted by something other than time, add that to the model."
    return Finding(correlation, found.p_value, widening, misfit, remedy, advice, column)


def _own_clusters(sample: Sample) -> Integers | None:
    """Each of the first rows' cluster, if the fit has `cluster=`."""
    sets = sample.result.prepared.clusters
    return None if sets is None else np.unique(sets.member[: sample.count], return_inverse=True)[1]


def _crossing(series: Series, member: Integers) -> Booleans:
    """For each pair of neighbours, whether they are in different clusters."""
    return (np.diff(member[series.order]) != 0)[series.follows[1:]]


def _adjacent(series: Series) -> Series:
    """Only the pairs one step apart, since the first rows of shuffled data leave long gaps."""
    if series.time is None:
        return series
    gaps = np.diff(series.time.values[series.order], prepend=np.nan)
    follows = series.follows & (gaps < 1.5 * gaps[series.follows].min())
    return replace(series, follows=follows) if follows.sum() >= _FEWEST_ADJACENT else series


def _lag_test(sample: Sample, residuals: Floats, series: Series) -> tuple[float, float]:
    """The p-value and the lag-one autocorrelation, from residuals (draws, rows)."""
    remove = _remover(series)
    values = remove(residuals.T)
    if series.cells or series.curve:  # noise in the place of what went leaves them independent
        noise = sample.generator.standard_normal(values.shape)
        noise -= remove(noise) + noise.mean(axis=0)
        values = values + noise * np.sqrt(np.square(values).sum(0) / _left(series, values))
    values = values[series.order] / np.sqrt(np.square(values).mean(axis=0))
    products = (values[1:] * values[:-1])[series.follows[1:]]
    if (member := _own_clusters(sample)) is not None:
        products = products[_crossing(series, member)]
    pairs, correlation = len(products), products.mean(axis=0)
    # Unequal variances and rare events make products vary more than normal residuals' do.
    variance = np.fmax(np.square(products).mean(axis=0) / (1 + 2 * correlation**2), 1)
    z = np.mean((correlation + 1 / len(values)) * np.sqrt(pairs / variance))
    upper, lower = special.ndtr([-z, z])
    p_value = min(upper / _POSITIVE, lower / (1 - _POSITIVE), 1.0) if series.timed else upper
    return float(np.nan_to_num(p_value, nan=1.0)), float(np.clip(correlation.mean(), -0.99, 0.99))


def _remover(series: Series) -> Callable[[Floats], Floats]:
    """Takes from values (rows, any) their means in the cells, and any curve."""
    if not (series.cells or series.curve):
        return lambda values: values - values.mean(axis=0)
    cell = joint_codes(series.cells, len(series.order))

    def centred(values: Floats) -> Floats:
        sums = np.column_stack([np.bincount(cell, column) for column in values.T])
        return values - (sums / np.bincount(cell)[:, None])[cell]

    if series.curve is None:
        return centred
    x = series.curve.values
    basis = np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, _degree(series))
    basis = np.linalg.qr(centred(basis[:, 1:]))[0]
    return lambda values: centred(values) - basis @ (basis.T @ values)


def _degree(series: Series) -> int:
    return int(np.clip(len(series.order) // _ROWS_A_DEGREE, *_DEGREES)) if series.curve else 0


def _left(series: Series, values: Floats) -> int:
    """The degrees of freedom that `_remover` leaves."""
    cells = int(joint_codes(series.cells, len(values)).max()) + 1
    return max(len(values) - cells - _degree(series), 1)


def _autoregressive_widening(sample: Sample, series: Series) -> tuple[Floats, Floats]:
    """Under AR(1) errors: from their correlation alone, and with any excess variance too.

    A fit takes much of the correlation out of its residuals, and more so in short series. So the
    correlation is that at which simulated errors leave residuals like these (indirect inference).
    """
    sandwich, order, follows = sample.sandwich, series.order, series.follows
    remove, back = _remover(series), np.argsort(order)

    def moments(residuals: Floats) -> tuple[float, float]:
        values = remove(residuals)[order]
        square = np.square(values).mean()
        return (values[1:] * values[:-1])[follows[1:]].mean() / square, square

    def simulated(correlation: float) -> tuple[float, float]:
        steps = noise * np.sqrt(1 - correlation**2 * follows)[:, None]
        return moments(sandwich.residualise(_recursion(series, correlation, steps)[back]))

    noise = sample.generator.standard_normal((len(order), -(-_SIMULATED // len(order))))
    longest = np.bincount(np.cumsum(~follows)).max()
    top = np.arctanh(np.clip(1 - 1 / longest, 0.9, 0.999))  # no series can show a longer memory
    grid = np.append([-1.8, -0.6], np.linspace(0, top, 7))
    lags, squares = np.array([simulated(each) for each in np.tanh(grid)]).T
    lag, square = moments(sandwich.scores[:1].T)
    at = np.interp(lag, np.maximum.accumulate(lags), grid)
    quadratic = _quadratic(sample, series, np.tanh(at))
    quadratic *= squares[2] / np.exp(np.interp(at, grid, np.log(squares)))  # sigma shrank too
    return sandwich.modelled(quadratic), sandwich.modelled(quadratic * max(square / squares[2], 1))


def _recursion(series: Series, correlation: float, values: Floats) -> Floats:
    """out[t] = values[t] + correlation × out[t - 1], within each series."""
    bands = np.array([np.ones(len(values)), -correlation * np.roll(series.follows, -1)])
    return solve_banded((1, 0), bands, values, check_finite=False)


def _quadratic(sample: Sample, series: Series, correlation: float) -> Floats:
    """u'Ωu. Where the sample holds only pieces of each series, u is taken to be AR(1) too."""
    u, follows = sample.sandwich.influence[0][series.order], series.follows[1:]
    found = np.sum(u * (2 * _recursion(series, correlation, u) - u), axis=0)
    if sample.share == 1 or series.as_given:
        return found
    now, before = u[1:][follows], u[:-1][follows]
    both = correlation * 2 * (now * before).sum(axis=0) / (now**2 + before**2).sum(axis=0)
    length = len(u) / sample.share / (joint_codes(series.units, len(u)).max() + 1)
    edges = 2 * both * (1 - np.abs(both) ** length) / (length * (1 - both) ** 2)
    return np.fmax(found, np.square(u).sum(axis=0) * ((1 + both) / (1 - both) - edges))


def _blocks(series: Series) -> Integers:
    """Each row's series or, where those are few, its place among about √rows blocks of them."""
    starts = ~series.follows
    if starts.sum() < _MANY_SERIES:
        starts |= np.arange(len(starts)) % int(np.sqrt(len(starts))) == 0
    return np.cumsum(starts)[np.argsort(series.order)] - 1


def clustering(samples: Samples) -> Finding | None:
    """The correlation of residuals within a patient or a site, by an analysis of variance."""
    sample, tried = samples.first, samples.arranged.clusters
    if not tried:
        return None
    if (member := _own_clusters(sample)) is not None:
        tried = [unit for unit in tried if not _holds(member, unit.codes)]
    if not tried or "autocorrelation" in samples.failed:  # which has spoken for the same rows
        return Finding()
    tests = [(*_variance_test(*_independent(sample, unit, member)), unit) for unit in tried]
    p_value, alike, unit = min(tests, key=lambda test: test[0])
    found = Finding(alike, min(p_value * len(tried), 1.0))
    if not found.p_value < CHANCE:
        return found
    if widest := member is not None and _holds(unit.codes, member):
        alike = _variance_test(sample.residuals, unit.codes)[1]  # of rows, not of clusters' means
    sandwich = sample.sandwich
    influence = sandwich.influence[0]
    sums = np.array([np.square(np.bincount(unit.codes, each)).sum() for each in influence.T])
    squares = np.square(influence).sum(axis=0)
    seen = 1 if unit.in_runs else sample.share  # of each cluster's rows
    modelled = sandwich.modelled(squares + alike * (sums - squares) / seen)
    if member is not None:  # as for a series, the errors' excess variance must count
        modelled = np.fmax(modelled, sandwich.empirical(unit.codes))
    if modelled.max() < MATTERS or alike < _LEAST_ALIKE:
        return replace(found, widening=sandwich.named(modelled))
    found = replace(found, widening=sandwich.named(modelled, sandwich.empirical(unit.codes)))
    remedy, advice = remedies.for_clusters(sample.result, unit, widest)
    misfit = f"Residuals of rows with the same {unit.name} are correlated at {alike:.2f}."
    return replace(found, misfit=misfit, remedy=remedy, advice=advice, column=unit.name)


def _holds(outer: Integers, inner: Integers) -> bool:
    """Whether each inner set lies within one outer set."""
    return bool(len(np.unique(inner * (outer.max() + 1) + outer)) == inner.max() + 1)


def _independent(
    sample: Sample, unit: Variable, member: Integers | None
) -> tuple[Floats, Integers]:
    """The residuals and their units. Where those hold the fit's clusters, the means of these."""
    if member is None or not _holds(unit.codes, member):
        return sample.residuals, unit.codes
    means = np.array([np.bincount(member, each) for each in sample.residuals]) / np.bincount(member)
    return means, unit.codes[np.unique(member, return_index=True)[1]]


def _variance_test(residuals: Floats, codes: Integers) -> tuple[float, float]:
    """The F test's p-value and the intraclass correlation, from the clusters of several rows."""
    shared = np.bincount(codes)[codes] > 1
    values, codes = residuals[:, shared], np.unique(codes[shared], return_inverse=True)[1]
    values, sizes = values - values.mean(axis=1, keepdims=True), np.bincount(codes)
    between = np.mean([np.bincount(codes, z) ** 2 @ (1 / sizes) / (z @ z) for z in values])
    across, inside = len(sizes) - 1, len(codes) - len(sizes)
    if not (across and between <= 1 + 1e-9):
        return 1.0, 0.0
    typical = (len(codes) - sizes @ sizes / len(codes)) / across
    excess = (between / across - (1 - between) / inside) / typical
    p_value = special.betainc(inside / 2, across / 2, max(1 - between, 0))
    return float(p_value), float(excess / (excess + (1 - between) / inside))
