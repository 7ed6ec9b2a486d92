"""The rows that heavy-tailed errors treat as outliers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats
from priorwise.results.predictor import Predictor, mean_predictor
from priorwise.results.result import Result

DRAWS = 400
KEPT = 0.1  # a row that keeps less than this is discounted
NEAR = 1.5  # a row whose mean residual is within this many sigmas keeps far more


def core_share(log_density: Callable[[Floats], Floats], z: Floats) -> Floats:
    """How much of a density g at z its normal core accounts for: min(1, g(0) exp(-z²/2) / g(z))."""
    peak = log_density(np.zeros((1,) * z.ndim))
    return np.exp(np.minimum(peak - 0.5 * z**2 - log_density(z), 0.0))


def discounts_rows(family: Family) -> bool:
    """Whether the family's errors have heavy tails."""
    return family.location_scale and not family.gaussian


def discounted(result: Result) -> pd.DataFrame:
    """The discounted rows, farthest first, indexed by their places in the data from 0."""
    family, rows = result.model.family, result.model.rows
    if not discounts_rows(family) or rows is None:
        raise PriorwiseError(
            f"The {family.name} family gives every row its full weight. To discount outliers in a "
            'continuous response, use family="lptn" or family="student".'
        )

    def log_density(z: Floats) -> Floats:
        width = z.shape[1]
        return family.log_likelihood(-z, np.zeros(width), np.ones(width), np.ones(len(z)))

    predictor = Predictor(result, DRAWS)
    residual = rows.response - mean_predictor(result, rows)
    sigmas = residual * np.sqrt(rows.size) / np.median(predictor.scale)
    far = np.flatnonzero(np.abs(sigmas) > NEAR)
    far = far[np.argsort(-np.abs(sigmas[far]), kind="stable")]
    kept = np.empty(len(far))
    for part in predictor.chunks(len(far)):
        at = far[part]
        errors = (rows.response[at, None] - predictor(rows, at)) * np.sqrt(rows.size[at, None])
        kept[part] = core_share(log_density, (errors / predictor.scale).T).mean(0)
    at = far[kept < KEPT]
    columns = {
        "response": rows.response[at],
        "residual": residual[at],
        "sigmas": sigmas[at],
        "kept": kept[kept < KEPT],
    }
    return pd.DataFrame(columns, pd.Index(rows.position[at], name="position"))
