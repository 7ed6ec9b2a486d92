"""`scale="response"`: the amount under a logarithm on the formula's left, and its mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.moments import log_mean_exponential
from priorwise.numerics.arrays import Floats
from priorwise.results.amount import Logarithm, to_amount
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result


def logarithm_to_undo(result: Result, scale: Any) -> Logarithm | None:
    """None where the answer is on the scale of the formula's left side."""
    if not isinstance(scale, str) or scale not in ("formula", "response"):
        raise PriorwiseError(
            'scale must be "formula", for the left side as it is written, or "response", which '
            f"undoes a logarithm there; it is {scale!r}."
        )
    design, family = result.design, result.model.family
    if scale == "formula" or design.levels or not design.has_formula:
        return None
    if (amount := to_amount(design, family)) is None:
        raise PriorwiseError(
            f'scale="response" undoes only a logarithm, and the left side is {design.response}. '
            'Undo that yourself in predict_draws(data, kind="new"), and then average.'
        )
    if not isinstance(amount, Logarithm):
        return None
    if family.error_law is None:
        raise PriorwiseError(
            f'scale="response" needs errors that are added to {design.response}, and the '
            f"{family.name} family has none. Put the amount itself on the left side."
        )
    return amount


def mean_amounts(
    result: Result, logarithm: Logarithm, eta: Floats, scale: Floats, size: Floats
) -> Floats:
    """(rows, draws), for errors of this scale. It is infinite where their tails are too heavy."""
    family = result.model.family
    if result.model.errors and eta.ndim == 2:  # a forecast, whose scale is each row's own already
        family = family.main
    assert family.error_law is not None
    width = family.row_scale(eta, scale) / np.sqrt(size[:, None]) / logarithm.slope
    return logarithm(
        family.mean(eta) + logarithm.slope * log_mean_exponential(family.error_law, width)
    )


def no_mean(result: Result) -> str:
    """Why a mean is infinite, and what to use in its place."""
    return (
        f"With {result.model.family.name} errors on {result.design.response}, the amount itself "
        "has no finite mean. Its median is the prediction with the logarithm undone. New "
        'observations, as from predict_draws(kind="new"), have quantiles but no average. For a '
        'mean, fit Gaussian errors, or the amount with family="gamma".'
    )


def finite_amounts(
    result: Result, logarithm: Logarithm, predictor: PredictorDraws
) -> Callable[[Rows, Any], Floats]:
    """`mean_amounts` for a part of some rows. It refuses an infinite one."""

    def amounts(rows: Rows, part: Any) -> Floats:
        eta = predictor(rows, part)
        found = mean_amounts(result, logarithm, eta, predictor.scale, rows.size[part])
        if np.isinf(found).any():
            raise PriorwiseError(no_mean(result))
        return found

    return amounts
