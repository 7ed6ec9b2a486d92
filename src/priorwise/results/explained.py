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
from priorwise.numerics.arrays import Floats
from priorwise.results.intervals import describe_draws, description_labels
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result

REPLICATES = 8  # of each row in each draw, where a variance has no formula


def r_squared(result: Result, prob: float) -> pd.Series:
    """Its mean, sd, median and interval."""
    if result.design.levels:
        raise PriorwiseError(
            "Categories have no mean or variance, and so no R². Compare fits with loo() or compare."
        )
    explained, residual = _from_triangle(result) or _from_rows(result, fitted_rows(result))
    share = np.divide(explained, explained + residual, out=0 * explained, where=explained > 0)
    return pd.Series(describe_draws(share[None], prob)[0], description_labels(prob), name="r2")


def _unbiased(count: float) -> float:
    """The factor that gives a variance the divisor n - 1. Frequencies may sum to less than 2."""
    return count / max(count - 1, count / 2)


def _from_triangle(result: Result) -> tuple[Floats, Floats] | None:
    """Both sums of squares with no pass over the rows, for a plain Gaussian regression."""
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
    return explained * _unbiased(count), count * result.posterior.hyperparameters[
        ..., 0
    ].ravel() ** 2


def _from_rows(result: Result, rows: Rows) -> tuple[Floats, Floats]:
    """A trial is an observation. A variance weight counts as it does in least squares."""
    predictor, family = PredictorDraws(result), result.model.family
    generator = np.random.default_rng(result.stream("r2"))
    weight, sums = rows.frequency * rows.size, np.zeros((4, predictor.count))
    origin = _finite(predictor.means(rows, slice(1)))
    for part in predictor.chunks(len(weight)):
        eta, size = predictor(rows, part), rows.size[part, None]
        mean = _finite(family.mean_response(eta, predictor.scale, size))
        variance = _variance(result, predictor, rows.take(part), eta, mean, generator)
        terms = [mean - origin, (mean - origin) ** 2, variance]
        terms += [] if rows.censored else [(rows.response[part, None] - mean) ** 2]
        sums[: len(terms)] += [weight[part] @ term for term in terms]
    first, second, residual, observed = sums
    count = weight.sum() if family.has_trials else rows.frequency.sum()
    if not np.isfinite(residual).all():
        if rows.censored:
            raise PriorwiseError(
                f"The {family.name} family gives this response no finite variance, and censoring "
                "hides its residuals, so it has no R². Compare fits with loo() or compare."
            )
        residual = observed
    return (second - first**2 / weight.sum()) * _unbiased(count), residual


def _variance(
    result: Result, predictor: PredictorDraws, rows: Rows, eta: Floats, mean: Floats,
    generator: np.random.Generator,
) -> Floats:  # fmt: skip
    """(rows, draws), about each row's mean."""
    family, errors, given = result.model.family, result.model.errors, rows.size[:, None]
    if (variance := response_variance(family, eta, predictor.scale, given)) is None:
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
