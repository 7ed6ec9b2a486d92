"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari 2019).

In each draw it is explained / (explained + residual): the variance of the rows' means, and the
average variance that the model gives a response about its mean.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.moments import response_variance
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.intervals import describe_draws, description_labels
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.sampled_rows import average_draws
from priorwise.results.splits import Split

REPLICATES = 8  # of each row in each draw, where a variance has no formula


def r_squared(result: Result, prob: float) -> pd.Series:
    """Its mean, sd, median and interval."""
    if result.design.levels:
        raise PriorwiseError(
            "Categories have no mean or variance, and so no R². Compare fits with loo() or compare."
        )
    if (share := _from_triangle(result)) is None:
        share = _from_rows(result, fitted_rows(result))
    return pd.Series(describe_draws(share[None], prob)[0], description_labels(prob), name="r2")


def _share(explained: Floats, residual: Floats) -> Floats:
    return np.divide(explained, explained + residual, out=0 * explained, where=explained > 0)


def _unbiased(count: float) -> float:
    """The factor that gives a variance the divisor n - 1. Frequencies may sum to less than 2."""
    return count / max(count - 1, count / 2)


def _from_triangle(result: Result) -> Floats | None:
    """With no pass over the rows, for a plain Gaussian regression."""
    model, prepared, design = result.model, result.prepared, result.design
    apart = model.groups or model.errors or model.history or model.curves
    if apart or design.recipe.formula.offsets or not (prepared.triangle and design.has_formula):
        return None
    if not design.intercept and design.recipe.weights.var_weights:
        return None
    count, root = prepared.triangle.count, prepared.triangle.factor[:, :-1]
    coefficients = result.posterior.coefficients.reshape(-1, root.shape[1])
    # Beside an intercept, the first row of the root holds the means and the others the spread.
    explained = np.sum((coefficients @ root[int(design.intercept) :].T) ** 2, axis=1)
    if not design.intercept:
        explained -= count * (coefficients @ prepared.column_mean) ** 2
    sigma = result.posterior.hyperparameters[..., 0].ravel()
    return _share(explained * _unbiased(count), count * sigma**2)


def _from_rows(result: Result, rows: Rows) -> Floats:
    """A trial is an observation. A variance weight counts as it does in least squares."""
    family, weight = result.model.family, rows.frequency * rows.size
    count = weight.sum() if family.has_trials else rows.frequency.sum()
    origin = np.median(rows.values / np.maximum(rows.size, 1) ** family.has_trials)

    def terms(predictor: PredictorDraws, at: Integers) -> Floats:
        eta, own = predictor(rows, at), rows.take(at)
        mean = _finite(predictor.mean_of(rows, at, eta))
        variance = _variance(result, predictor, own, eta, mean)
        squares = (own.values[:, None] - mean) ** 2
        return np.stack([mean - origin, (mean - origin) ** 2, variance, squares], axis=1)

    def finish(averages: Floats) -> Floats:
        first, second, residual, observed = averages
        if not (finite := np.isfinite(residual).all()) and rows.censored:
            raise PriorwiseError(
                f"The {family.name} family gives this response no finite variance, and censoring "
                "hides its residuals, so it has no R². Compare fits with loo() or compare."
            )
        explained = (second - first**2) * _unbiased(count)
        return _share(explained, residual if finite else observed)[None]

    whole = Split.whole(len(weight), "r2")
    with np.errstate(invalid="ignore"):  # an infinite variance, times a weight of zero
        return average_draws(result, whole, whole.shares(weight), terms, 4, finish)[0].clip(0, 1)


def _variance(
    result: Result, predictor: PredictorDraws, rows: Rows, eta: Floats, mean: Floats
) -> Floats:
    """(rows, draws), about each row's mean."""
    family, errors, given = result.model.family, result.model.errors, rows.size[:, None]
    if (variance := response_variance(family, eta, predictor.scale, given)) is None:
        generator = np.random.default_rng(result.stream(f"r2 from row {rows.position[0]}"))
        new = (family.sample(eta, given, predictor.scale, generator) for _ in range(REPLICATES))
        return np.mean([(each - mean) ** 2 for each in new], axis=0)
    if errors and rows.series and not errors.stationary:  # each visit has its own
        visit = rows.series.time.astype(np.int64)
        return variance * errors.covariance(predictor.values, visit, visit).T
    return variance


def _finite(means: Floats) -> Floats:
    if np.isinf(means).any():
        raise PriorwiseError("The response has no finite mean in some of the draws, and so no R².")
    return means
