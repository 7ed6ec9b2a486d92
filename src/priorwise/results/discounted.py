"""The rows that heavy-tailed errors treat as outliers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.result import Result

DRAWS = 400
WEIGHT = 0.25  # a row with less than this share of a normal error's influence is discounted
NEAR = 1.5  # a row whose mean residual is within this many sigmas has far more
MANY, FEW_DRAWS = 2000, 16  # among so many rows, so few draws first clear those far above WEIGHT


def discounts_rows(family: Family) -> bool:
    """Whether the family's errors have heavy tails."""
    return family.error_law is not None and not family.error_law.gaussian


def discounted(result: Result) -> pd.DataFrame:
    """The discounted rows, farthest first, indexed by their places in the data from 0."""
    family = result.model.family
    if not discounts_rows(family):
        raise PriorwiseError(
            f"The {family.name} family gives every row its full weight. To discount outliers in a "
            'continuous response, use family="lptn" or family="student".'
        )

    if (stream := result.model.stream) is None:
        return _among(result, fitted_rows(result), 0)
    prepared = replace(result.prepared, stream=None, head=None, glimpse=None)
    light = replace(result, prepared=prepared, model=replace(result.model, stream=None))
    found = pd.concat([*stream.chunks.map(partial(_among, light))])
    return found.iloc[np.argsort(-np.abs(found["sigmas"].to_numpy()), kind="stable")]


def _among(result: Result, rows: Rows, _: int) -> pd.DataFrame:
    family, predictor = result.model.family, PredictorDraws(result, DRAWS)
    assert family.error_law is not None
    eta = mean_predictors(result, rows)
    law = family.error_law.errors_at(eta)
    response = eta[0].clip(*rows.response.T[:2]) if rows.censored else rows.response  # the nearest
    residual = response - eta[0]
    sigma = family.row_scale(eta, np.median(predictor.scale, keepdims=True))
    sigmas = residual * np.sqrt(rows.size) / sigma
    far = np.flatnonzero(np.abs(sigmas) > NEAR)
    far = far[np.argsort(-np.abs(sigmas[far]), kind="stable")]

    def weights(drawn: PredictorDraws, chosen: Integers) -> Iterator[Floats]:
        yield np.zeros((0, len(drawn.scale)))
        for part in drawn.chunks(len(chosen)):
            eta = drawn(rows, at := chosen[part])
            errors = (response[at, None] - family.mean(eta)) * np.sqrt(rows.size[at, None])
            yield law.row_weights(errors / family.row_scale(eta, drawn.scale))

    if len(far) > MANY:
        rough = np.vstack([*weights(PredictorDraws(result, FEW_DRAWS), far)])
        far = far[rough.min(axis=1) - 3 * np.ptp(rough, axis=1) < WEIGHT]
    weight = np.hstack([each.mean(axis=1) for each in weights(predictor, far)])
    at = far[weight < WEIGHT]
    columns = {
        "response": response[at],
        "residual": residual[at],
        "sigmas": sigmas[at],
        "weight": weight[weight < WEIGHT],
    }
    return pd.DataFrame(columns, pd.Index(rows.position[at], name="position"))
