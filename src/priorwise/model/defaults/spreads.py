"""The default on the spread of a group effect or a smooth."""

from __future__ import annotations

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.data.rows import GroupRows, Rows
from priorwise.families.base import Family
from priorwise.families.censoring import ends, is_timed
from priorwise.model.defaults.weights import row_shares
from priorwise.numerics.arrays import Floats, distinct_rows
from priorwise.priors import HalfNormal, HalfStudent, Spread

_SPREAD = 2.5  # in the response's standard deviations, or else in the linear predictor's units
# With one event at most in each group, a wider frailty and a steeper hazard fit the rows alike
# however far both go, so only a light tail keeps the hazard ratios near the data's.
_OWN_FRAILTY = 0.75
_FARTHEST = 10.0  # median distances from the median, at which an outlier is counted


def default_spread(
    prepared: Prepared, family: Family, sigma: Spread | float, members: GroupRows | None = None
) -> Spread:
    """The prior on the spread of a smooth, or of the group term that has these members."""
    rows, unit = prepared.rows, 1.0
    if family.has_sigma:
        error = None if rows is None or members is None else _stated_sigma(rows, members, sigma)
        robust = not family.gaussian
        unit = _cell_sd(rows, error, robust) if rows and error else _response_sd(prepared, robust)
    if members is not None and rows is not None:
        unit /= float(np.sqrt(row_shares(rows, family) @ members.value**2)) or 1.0
        if is_timed(family) and not family.has_sigma and _one_event_each(rows, members):
            return HalfNormal(_OWN_FRAILTY * unit)
    return HalfStudent(_SPREAD * unit, 3)


def _one_event_each(rows: Rows, members: GroupRows) -> bool:
    events = rows.frequency * np.isfinite(ends(rows.response)[1])
    return bool(np.bincount(members.level, events).max() <= 1)


def further_spread(rows: Rows, members: GroupRows | None = None) -> Spread:
    """The same in a further formula. Its tails are light, because exp(effect) multiplies sigma."""
    squares = 1.0 if members is None else np.average(members.value**2, weights=rows.frequency)
    return HalfNormal(_SPREAD / (float(np.sqrt(squares)) or 1.0))


def _stated_sigma(rows: Rows, members: GroupRows, sigma: Spread | float) -> float | None:
    """Sigma if it is known; or its prior's mode, where no rows are left over to learn it from."""
    if not isinstance(sigma, Spread):
        return sigma
    if not sigma.proper or rows.frequency.sum() > members.level.max() + 1 + rows.matrix.shape[1]:
        return None
    grid = np.arange(-230, 230, 0.01)
    with np.errstate(over="ignore"):
        return float(np.exp(grid[np.nanargmax(sigma.log_density(grid))]))


def _cell_sd(rows: Rows, sigma: float, robust: bool) -> float:
    """The scatter of the cells' means, with their own errors added: they may agree by chance.

    A cell holds the rows that the model cannot tell apart, so patients give what their means do.
    """
    used = rows.frequency * rows.size > 0
    groups = [part for members in rows.groups for part in (members.level, members.value)]
    cell = distinct_rows(np.column_stack([rows.matrix, *groups])[used])[1]
    weight = (rows.frequency * rows.size)[used]
    total = np.bincount(cell, weight)
    means = np.bincount(cell, weight * (rows.response - rows.offset)[used]) / total
    means = _pulled_in(means, np.ones(len(means))) if robust else means
    return float(np.hypot(means.std(), sigma * np.sqrt(np.mean(1 / total))))


def _response_sd(prepared: Prepared, robust: bool) -> float:
    """The standard deviation of the response less its offset; its size if it is constant."""
    rows, triangle = prepared.rows, prepared.triangle
    if rows is not None:
        net = rows.response - rows.offset
        net = _pulled_in(net, rows.frequency) if robust else net
        mean = np.average(net, weights=rows.frequency)
        return float(
            np.sqrt(np.average((net - mean) ** 2, weights=rows.frequency)) or abs(mean) or 1
        )
    assert triangle is not None
    factor = triangle.factor
    if prepared.design.intercept:  # the first entry is then the root of the weights' sum
        return float(np.linalg.norm(factor[1:, -1]) / abs(factor[0, 0]) or 1)
    return float(np.linalg.norm(factor[:, -1]) / np.sqrt(triangle.count) or 1)


def _pulled_in(values: Floats, frequency: Floats) -> Floats:
    """The values with their outliers brought near, so that those cannot set a prior's scale."""

    def median(of: Floats, weights: Floats) -> float:
        return float(np.quantile(of, 0.5, weights=weights, method="inverted_cdf"))

    middle = median(values, frequency)
    apart = values != middle
    if not apart.any():
        return values
    reach = _FARTHEST * median(np.abs(values - middle)[apart], frequency[apart])
    return np.clip(values, middle - reach, middle + reach)
