"""The likelihood's own curvature at its maximum, and the scores that working rows leave out.

A family's `information` is kept positive in every row, so it may overstate the curvature, which
would make a sandwich too narrow. This differences the gradient instead.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.clusters.maximum import Maximum
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictors, whole_matrix, with_strata
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import evaluate_packed
from priorwise.numerics.transforms import TRANSFORMS

_PROBE = 0.01  # standard errors
_WIDEST = 0.8  # sigmas, of the window over which an error law's kinks are averaged (Powell 1991)
_LEAST = 0.1  # of the family's information, that a direction keeps where the differences are noisy
_STEP = 1e-5  # in a scale's logarithm, or in a family's own coefficient


def curvatures(model: Model, top: Maximum, directions: Floats) -> tuple[Floats, Floats]:
    """Minus the second derivatives along pairs of directions, and along each and the log scale.

    The directions, in columns, have unit information.
    """
    rows, family, count = model.rows, model.family, directions.shape[1]
    assert rows is not None
    if family.gaussian:
        return np.eye(count), np.zeros(count)
    likelihood = family.likelihood(rows.response, rows.size, rows.frequency)
    matrix, owner, length = whole_matrix(model, rows), model.predictor_of, len(rows.size)
    found = np.empty((count, len(owner) + 1))
    for line, direction, step in zip(
        found, directions.T, _steps(model, top, directions), strict=True
    ):
        around = top.coefficients + np.outer([-step, step], direction)
        eta = likelihood.pack(linear_predictors(model, rows, around))
        _, slopes, by_scale = evaluate_packed(likelihood, eta, np.full(2, top.log_scale))
        fall, end = (slopes[0] - slopes[1]) / (2 * step), likelihood.predictors * length
        each = fall[:end].reshape(-1, length) @ matrix
        line[:-1] = each[np.minimum(owner, len(each) - 1), np.arange(len(owner))]
        line[list(model.ancillary)] = fall[end:]
        line[-1] = (by_scale[0, :length] - by_scale[1, :length]) @ rows.frequency / (2 * step)
    square = found[:, :-1] @ directions
    sizes, turn = np.linalg.eigh((square + square.T) / 2)
    return turn * np.fmax(sizes, _LEAST) @ turn.T, found[:, -1]


def _steps(model: Model, top: Maximum, directions: Floats) -> Floats:
    """Short ones; but an error law may have kinks, so its rows move by a fair share of sigma."""
    rows, errors, steps = model.rows, model.family.error_law, np.full(directions.shape[1], _PROBE)
    assert rows is not None
    if errors is None or errors.gaussian:
        return steps
    eta, main = linear_predictors(model, rows, top.coefficients), model.predictor_of == 0
    unit = model.family.row_scale(eta, np.exp([top.log_scale])) / np.sqrt(rows.size)
    count = np.count_nonzero(directions[main].any(axis=1))  # its independent columns
    squares = (rows.matrix @ directions[main] / unit[:, None]) ** 2
    if "sigma" in model.family.further:  # which moves the rows near a kink about twice as far
        own = model.predictor_of == len(rows.further)
        squares += (2 * rows.further[-1].matrix @ directions[own]) ** 2
    window = min(_WIDEST, 3 * (count / rows.frequency.sum()) ** (1 / 3))
    moved = squares.any(axis=0)
    second, fourth = (rows.frequency @ squares[:, moved] ** power for power in (1, 2))
    steps[moved] = window * np.sqrt(second / fourth)
    return steps


def other_scores(model: Model, top: Maximum) -> Floats:
    """Each row's score by the family's own coefficients and then by its log scale: (..., rows)."""
    rows, own = model.rows, model.hyperparameters[0]
    assert rows is not None
    eta, count = linear_predictors(model, rows, top.coefficients), len(model.ancillary)
    scores = np.zeros((count + 1, len(rows.size)))
    for number in range(count + own.learned):
        steps, around = np.array([-_STEP, _STEP]), np.array([eta, eta])
        if number < count:
            around[:, number - count] += steps[:, None]
        scales = TRANSFORMS[own.transform].constrain(top.log_scale + steps * (number == count))
        around = around[:, 0] if model.single else with_strata(around, rows)
        before, after = model.family.log_likelihood(around, rows.response, rows.size, scales)
        scores[number] = rows.frequency * (after - before) / (2 * _STEP)
    return scores
