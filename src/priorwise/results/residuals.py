"""Randomised quantile residuals (Dunn and Smyth 1996): Φ⁻¹(U), for a U that is uniform between
P(Y < y) and P(Y ≤ y). Under the model, in every family, they are independent standard normals.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from priorwise.data.rows import Rows
from priorwise.families.base import normal_score
from priorwise.model.errors import innovations
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import typical_values
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import mean_predictors
from priorwise.results.result import Result

_REPLICATES = 199  # of each response, for a family with no distribution function

Limits = tuple[Floats, Floats]


def residuals(result: Result) -> pd.Series:
    """A residual for each fitted row, indexed by its place in the data from 0."""
    rows = fitted_rows(result)
    index = pd.Index(rows.position, name="position", copy=True)
    return pd.Series(residuals_of(result, rows), index, name="residual")


def residuals_of(result: Result, rows: Rows) -> Floats:
    """At the posterior mean of eta, and the hyperparameters' medians."""
    eta, values = mean_predictors(result, rows), typical_values(result)
    found = limits(result, rows, eta[0] if result.model.single else eta, values)
    return randomise(found, np.random.default_rng(result.stream("residuals")))


def limits(result: Result, rows: Rows, eta: Floats, values: Floats) -> Limits:
    """The normal scores between which each row's residual lies, for one eta or draws of it.

    `values` are the hyperparameters', likewise. Errors that depend on each other are whitened: a
    row's residual is its innovation, given the rows before it in its series.
    """
    family, scale = result.model.family, values[..., :1]
    if result.model.errors:
        scores = family.normal_scores(rows.response, eta, rows.size, scale)[0]
        errors = np.atleast_2d(scores)
        white = innovations(result.model, rows, values).whiten(errors.T).T.reshape(scores.shape)
        return white, white
    try:
        return family.normal_scores(rows.response, eta, rows.size, scale)
    except NotImplementedError:
        generator, below, reached = np.random.default_rng(result.stream("ranks")), 0.0, 1.0
        for _ in range(_REPLICATES):
            new = family.sample(eta, rows.size, scale, generator)
            below, reached = below + (new < rows.response), reached + (new <= rows.response)  # type: ignore[assignment]
        low, high = normal_score(np.array([below, reached]) / (_REPLICATES + 1))
        return low, high


def randomise(between: Limits, generator: np.random.Generator) -> Floats:
    """A standard normal draw between each pair of limits."""
    low, high = between
    if low is high:
        return low
    side, start, end = _lower_tail(between)
    drawn = side * special.ndtri(start + generator.random(start.shape) * (end - start))
    return np.clip(drawn, low, high)


def expected(between: Limits) -> Floats:
    """The mean of `randomise`."""
    low, high = between
    if low is high:
        return low
    side, start, end = _lower_tail(between)
    fall = (np.exp(-0.5 * low**2) - np.exp(-0.5 * high**2)) / np.sqrt(2 * np.pi)
    return np.clip(fall / np.maximum(side * (end - start), 1e-300), low, high)


def _lower_tail(between: Limits) -> tuple[Floats, Floats, Floats]:
    """The sign that reflects each pair to where Φ keeps its digits, and Φ at both ends there."""
    side = np.where(between[0] > 0, -1.0, 1.0)
    return side, special.ndtr(side * between[0]), special.ndtr(side * between[1])
