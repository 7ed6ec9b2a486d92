"""The weak priors that stand in where the user gives none. They follow the data's units."""

from __future__ import annotations

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.model.assign import Assignment
from priorwise.model.columns import column_units
from priorwise.model.keys import dense
from priorwise.model.model import Site
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors import HalfStudent, Normal, Spread

AT_MEANS = " at the column means"  # ends the key of a default on the level

# In the linear predictor's units:
_SLOPE = 2.5  # the change over one standard deviation of a column
_LEVEL = 10.0  # its value at the columns' means
_SPREAD = 2.5  # a group effect or a smooth

_FARTHEST = 10.0  # median distances from the median, at which an outlier is counted


def unit_vectors(size: int) -> Floats:
    """The identity matrix, read-only, in memory that grows only with its side."""
    line = np.zeros(2 * size + 1)
    line[size] = 1
    return np.lib.stride_tricks.sliding_window_view(line, size)[size:0:-1]


def default_sites(prepared: Prepared, family: Family, given: Assignment) -> list[Site]:
    """Normal priors, in a family without a sigma, on what the user's priors leave open."""
    design, rows = prepared.design, prepared.rows
    if family.location_scale or rows is None:
        return []
    size, mean = len(design.names), prepared.column_mean
    unit, vectors = column_units(prepared, np.arange(size)), unit_vectors(size)
    centre, levels = _centre(rows, family), _level_columns(prepared, rows)
    scale = _SLOPE / unit
    if not levels:  # the slopes must carry the level as well
        scale = np.maximum(scale, (_LEVEL + abs(centre)) / np.hypot(mean, unit))
    others = mean.copy()
    others[list(levels)] = 0
    covered = _covered(given, unit)
    covered[[column for smooth in design.smooths for column in smooth.columns]] = True
    sites = []
    for column in np.flatnonzero(~covered):
        key, weights, belief = design.names[column], vectors[column], Normal(0, scale[column])
        if column in levels:
            key += AT_MEANS if others.any() else ""
            weights, belief = weights + others, Normal(centre, _LEVEL)
        sites.append(Site(key, weights, belief, default=True))
    return sites


def default_spread(prepared: Prepared, family: Family, values: Floats | None = None) -> Spread:
    """The prior on the spread of a smooth, or of a group effect that multiplies these values."""
    unit = _response_sd(prepared, not family.gaussian) if family.location_scale else 1.0
    if values is not None and prepared.rows is not None:
        unit /= np.sqrt(np.average(values**2, weights=prepared.rows.frequency)) or 1.0
    return HalfStudent(_SPREAD * unit, 3)


def _centre(rows: Rows, family: Family) -> float:
    """The link of the mean response, less the mean offset."""
    weight = rows.frequency * rows.size
    total = (rows.frequency if family.has_trials else weight) @ rows.response
    with np.errstate(divide="ignore"):
        eta = family.link(np.array([total / weight.sum()]))[0]
    if not np.isfinite(eta):  # no events, or nothing else
        eta = np.average(family.start(rows.response, rows.size), weights=weight)
    return float(eta - np.average(rows.offset, weights=weight))


def _level_columns(prepared: Prepared, rows: Rows) -> set[int]:
    """The intercept, or else a factor's columns that stand for one intercept to each level."""
    if prepared.design.intercept:
        return {0}
    for columns in prepared.design.terms.values():
        if np.isclose(prepared.column_mean[list(columns)].sum(), 1):
            matrix = rows.matrix[:, list(columns)]
            if np.allclose(matrix.sum(axis=1), 1) and np.all(matrix >= 0):
                return set(columns)
    return set()


def _covered(given: Assignment, unit: Floats) -> Booleans:
    """Which coefficients have a prior of their own, or lie in the span of proper beliefs."""
    covered = np.zeros(len(unit), bool)
    covered[list(given.named)] = True
    proper = [weights for _, weights, belief in given.beliefs if belief.shape.proper]
    combinations = [weights for weights in proper if len(weights) > 1]
    known = {column for weights in proper if len(weights) == 1 for column in weights}
    known.update(column for _, columns, _ in given.joints for column in columns)
    covered[list(known)] = True
    rest = sorted({column for weights in combinations for column in weights} - known)
    if rest:
        matrix = (
            np.array([dense(weights, len(unit))[rest] for weights in combinations]) / unit[rest]
        )
        matrix = matrix[matrix.any(axis=1)]
        matrix /= np.abs(matrix).max(axis=1, keepdims=True)
        matrix /= np.abs(matrix).max(axis=0)
        _, values, directions = np.linalg.svd(matrix, full_matrices=False)
        # A coefficient is in the span when its projection onto that keeps its whole length.
        length = np.sum(directions[values > 1e-12 * values[0]] ** 2, axis=0)
        covered[rest] |= length > 1 - 1e-10
    return covered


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
