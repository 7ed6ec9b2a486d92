"""Which keys are the log odds of a probability, which is what a Beta speaks of."""

from __future__ import annotations

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.describe import brief
from priorwise.model.model import Model, Site
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats
from priorwise.priors.beta import Beta
from priorwise.priors.leaves import leaves_of


def predictor_of_key(model: Model, weights: Floats) -> int | None:
    """The one predictor that a key speaks of. A family's own coefficients go with the main one."""
    numbers = np.unique(model.predictor_of[weights != 0])
    numbers = np.unique(np.where(numbers < len(model.predictors), numbers, 0))
    return int(numbers[0]) if len(numbers) == 1 else None


def is_logit(model: Model, weights: Floats) -> bool:
    """Whether the key is in units of log odds."""
    number = predictor_of_key(model, weights)
    return number is not None and model.family.ratios[number : number + 1] == ("odds ratio",)


def is_level(model: Model, weights: Floats) -> bool:
    """Whether the key is the linear predictor of a possible row, and no slope or contrast."""
    model = on_sample(model)
    if (number := predictor_of_key(model, weights)) is None:
        return False
    predictor = model.predictors[number]
    own = weights[predictor.columns]
    if model.family.ancillary_shift and not predictor.intercept:
        return bool(np.isclose(weights[list(model.ancillary)].sum(), 1))
    if predictor.intercept or model.rows is None:
        return predictor.intercept and bool(np.isclose(own[0], 1))
    matrix = (model.rows, *model.rows.further)[number].matrix
    constant = np.linalg.lstsq(matrix, np.ones(len(matrix)))[0]
    if np.allclose(matrix @ constant, 1):
        return bool(np.isclose(own @ constant, 1))
    return bool(np.isclose(matrix, own).all(axis=1).any())


def is_typical_level(model: Model, weights: Floats) -> bool:
    """Whether it is that of a row near the fitted ones, unlike an intercept at an age of zero."""
    model = on_sample(model)
    if not is_level(model, weights) or model.rows is None:
        return is_level(model, weights)
    number = predictor_of_key(model, weights) or 0
    matrix = (model.rows, *model.rows.further)[number].matrix
    low, high = matrix.min(axis=0), matrix.max(axis=0)
    gap = np.abs(weights[model.predictors[number].columns] - (low + high) / 2)
    return bool(np.all((gap <= high - low) | np.isclose(gap, 0)))


def check_beta(model: Model, site: Site) -> None:
    """Refuse a Beta on a key that is no probability."""
    leaves = leaves_of(site.belief)
    if (
        beta := next((leaf.belief for leaf in leaves if isinstance(leaf.belief, Beta)), None)
    ) is None:
        return
    opening = f"{brief(beta)} is the law of a probability, and {site.key} is no probability"
    if not is_logit(model, site.weights):
        raise PriorwiseError(
            f"{opening}: it is not on a logit scale in this model ({model.family.describe()}). "
            "Use the logit link, or a belief on the key's own scale, such as Normal."
        )
    if not is_level(model, site.weights):
        raise PriorwiseError(
            f"{opening}: it is a change in log odds. Put the Beta on the log odds of one group, "
            "such as at(arm='placebo'); or give this key a Normal."
        )
