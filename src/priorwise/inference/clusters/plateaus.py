"""Predictors whose likelihood levels off so near its maximum that no normal law describes it.

Extra zeros may be absent, and counts may have no overdispersion. On the predictor's scale that is
infinitely far away, so a normal law would rule it out however well it fits.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.clusters.sandwich import Sandwich
from priorwise.model.predictors import linear_predictors
from priorwise.numerics.arrays import Floats, Integers

_REACH = 2.0  # standard errors, to the ends of a 95% interval


def on_plateaus(sandwich: Sandwich) -> list[int]:
    """The columns of every such predictor."""
    model = sandwich.model
    return [
        column
        for number, predictor in enumerate(model.further, 1)
        if model.family.role(number).plateau
        and any(_levels_off(sandwich, step) for step in _steps(sandwich, predictor.columns))
        for column in predictor.columns.tolist()
    ]


def _steps(sandwich: Sandwich, columns: Integers) -> Floats:
    """To each end of each coefficient's interval, with the predictor's others following it."""
    coordinates, penalty = sandwich.coordinates, sandwich.top.penalty
    root = np.vstack([coordinates.root[:, columns], penalty[:, columns]])
    lengths = np.fmax(np.linalg.norm(root, axis=0), 1e-300)
    inverse = np.linalg.pinv(root / lengths) / lengths[:, None]
    covariance = inverse @ inverse.T
    errors = np.linalg.norm(coordinates.loadings[columns] @ sandwich.model_root, axis=1)
    free = ~penalty[:, columns].any(axis=0) & (errors > 0)
    steps = np.zeros((free.sum(), len(sandwich.model.names)))
    steps[:, columns] = covariance[free] * (_REACH * errors / np.diag(covariance))[free, None]
    return np.vstack([steps, -steps])


def _levels_off(sandwich: Sandwich, step: Floats) -> bool:
    model, top, rows = sandwich.model, sandwich.top, sandwich.model.rows
    assert rows is not None
    eta = linear_predictors(model, rows, top.coefficients + np.outer([0, 1], step))
    density = model.family.evaluate(eta, rows.response, rows.size, np.full(2, top.log_scale))[0]
    moved = sandwich.coordinates.root @ step
    fall = (density[0] - density[1]) @ rows.frequency + sandwich.score @ moved
    return bool(fall < thresholds.LEVELLING * (moved @ sandwich.curvature @ moved) / 2)
