"""One model's likelihood, its normal approximation and its mode, in compiled code.

Coefficients are in the units of the `Space`, after the intercept's, and are zero outside the model.
With H the likelihood's curvature and I the g-prior's matrix, the precision is H + I/g + a ridge.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.rows import Likelihood, log_rows
from priorwise.numerics.vectors import copy, dot

SIZE, FACTORISED = range(2)  # `counts`: the model's columns, and the rows of `lower` that hold
ZERO, ETA, DENSITY, SLOPE, SPARE, WEIGHT = 0, *range(5)
_PROBE = 1e-4  # in eta, for a row's curvature from two slopes
_CLOSE = 0.02  # twice what a further Newton step would gain, in nats
_MOST_STEPS = 200


class Regression(NamedTuple):
    """The merged rows and the g-prior of the largest model."""

    likelihood: Likelihood
    columns: Floats  # (1 + columns, rows); the first is the intercept's
    offset: Floats
    root: Floats  # I = root @ root.T, which is zero for the intercept and for believed columns
    information: Floats  # I
    starts: Integers  # term t has the columns from starts[t] up to starts[t + 1]
    intercept: int  # 1 or 0
    level: float  # its coefficient in the model with no terms
    null: float  # that model's log likelihood


class Workspace(NamedTuple):
    """A model, its coefficients, and scratch arrays. Only `lower` and `step` go by `order`."""

    order: Integers  # the model's columns
    counts: Integers
    g: Floats  # one number
    theta: Floats
    saved: Floats
    gradient: Floats
    linear: Floats  # b, where the log likelihood is about b'θ - θ'Hθ/2
    curvature: Floats
    ridge: Floats
    lower: Floats  # the precision's Cholesky factor
    step: Floats
    momentum: Floats
    spare: Floats
    rows: Floats


def workspace(regression: Regression, g: float) -> Workspace:
    """Scratch arrays, for the model with no terms."""
    width, rows = regression.columns.shape
    vectors = ("theta", "saved", "gradient", "linear", "ridge", "step", "momentum")
    work = Workspace(
        order=np.zeros(width, np.int64),
        counts=np.array([regression.intercept, 0], np.int64),
        g=np.array([float(g)]),
        curvature=np.zeros((width, width)),
        lower=np.zeros((width, width)),
        spare=np.zeros(regression.root.shape[1]),
        rows=np.zeros((5, rows)),
        **{name: np.zeros(width) for name in vectors},
    )
    work.theta[0] = regression.level
    return work


@routine
def log_likelihood(regression: Regression, work: Workspace) -> float:
    """At θ. It leaves each row's eta and slope in `rows`."""
    rows, eta = work.rows, work.rows[ETA]
    copy(regression.offset, eta)
    for place in range(work.counts[SIZE]):
        column, value = regression.columns[work.order[place]], work.theta[work.order[place]]
        for row in range(len(eta)):
            eta[row] += value * column[row]
    out = rows[DENSITY], rows[SLOPE], rows[SPARE]
    return log_rows(regression.likelihood, ZERO, len(eta), eta, 0.0, *out)[0]


@routine
def set_gradient(regression: Regression, work: Workspace) -> None:
    """The likelihood's, after `log_likelihood`."""
    for place in range(work.counts[SIZE]):
        column = work.order[place]
        work.gradient[column] = dot(regression.columns[column], work.rows[SLOPE])


@routine
def times(matrix: Floats, work: Workspace, column: int) -> float:
    """One entry of matrix @ θ."""
    total = 0.0
    for place in range(work.counts[SIZE]):
        total += matrix[column, work.order[place]] * work.theta[work.order[place]]
    return total


@routine
def prior_squares(regression: Regression, work: Workspace) -> float:
    """θ'Iθ, from the root, which keeps the digits of nearly collinear columns."""
    spare = work.spare
    for at in range(len(spare)):
        spare[at] = 0.0
    for place in range(work.counts[SIZE]):
        root, value = regression.root[work.order[place]], work.theta[work.order[place]]
        for at in range(len(spare)):
            spare[at] += value * root[at]
    return dot(spare, spare)


@routine
def _expand(regression: Regression, work: Workspace) -> None:
    """Set the gradient, H and b at θ, after `log_likelihood`."""
    set_gradient(regression, work)
    eta, weight, scaled = work.rows[ETA], work.rows[WEIGHT], work.rows[SPARE]
    for row in range(len(eta)):
        eta[row] += _PROBE
    log_rows(regression.likelihood, ZERO, len(eta), eta, 0.0, work.rows[DENSITY], weight, scaled)
    for row in range(len(eta)):
        weight[row] = max(work.rows[SLOPE, row] - weight[row], 0.0) * (1 / _PROBE)
    for place in range(work.counts[SIZE]):
        i = work.order[place]
        for row in range(len(eta)):
            scaled[row] = weight[row] * regression.columns[i, row]
        for other in range(place + 1):
            j = work.order[other]
            work.curvature[i, j] = work.curvature[j, i] = dot(scaled, regression.columns[j])
    for place in range(work.counts[SIZE]):
        i = work.order[place]
        work.linear[i] = work.gradient[i] + times(work.curvature, work, i)
    work.counts[FACTORISED] = 0


@routine
def factorise(regression: Regression, work: Workspace) -> None:
    """Work out the rows of the Cholesky factor that no longer hold."""
    lower, per_g = work.lower, 1 / work.g[0]
    for i in range(work.counts[FACTORISED], work.counts[SIZE]):
        a = work.order[i]
        for j in range(i + 1):
            b = work.order[j]
            rest = whole = work.curvature[a, b] + regression.information[a, b] * per_g
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest / lower[j, j]
            else:
                lower[i, i] = math.sqrt(max(rest, 1e-15 * whole) + work.ridge[a] + 1e-100)
    work.counts[FACTORISED] = work.counts[SIZE]


@routine
def solve_forward(work: Workspace, values: Floats) -> float:
    """step = L⁻¹ values, which go by column. Returns its squared length."""
    squares = 0.0
    for i in range(work.counts[SIZE]):
        rest = values[work.order[i]]
        for j in range(i):
            rest -= work.lower[i, j] * work.step[j]
        work.step[i] = rest / work.lower[i, i]
        squares += work.step[i] ** 2
    return squares


@routine
def solve_back(work: Workspace) -> None:
    """step = L⁻ᵀ step."""
    for i in range(work.counts[SIZE] - 1, -1, -1):
        work.step[i] /= work.lower[i, i]
        for j in range(i):
            work.step[j] -= work.lower[i, j] * work.step[i]


@routine
def take_step(work: Workspace, length: float) -> None:
    for place in range(work.counts[SIZE]):
        work.theta[work.order[place]] += length * work.step[place]


@routine
def log_determinant(work: Workspace) -> float:
    """Of the Cholesky factor."""
    total = 0.0
    for place in range(work.counts[SIZE]):
        total += math.log(work.lower[place, place])
    return total


@routine
def set_model(regression: Regression, work: Workspace, inside: Booleans) -> None:
    """The coefficients that stay keep their values, as a start."""
    size = regression.intercept
    work.order[0] = 0
    for term in range(len(inside)):
        for column in range(regression.starts[term], regression.starts[term + 1]):
            if inside[term]:
                work.order[size], size = column, size + 1
            else:
                work.theta[column] = 0.0
    work.counts[SIZE], work.counts[FACTORISED] = size, 0


@routine
def _penalised(regression: Regression, work: Workspace) -> float:
    penalty = prior_squares(regression, work) / work.g[0]
    for column in range(len(work.theta)):
        penalty += work.ridge[column] * work.theta[column] ** 2
    return log_likelihood(regression, work) - penalty / 2


@routine
def find_mode(regression: Regression, work: Workspace) -> float:
    """Damped Newton steps. Returns the highest penalised log likelihood, and expands there."""
    value, gain = _penalised(regression, work), 0.0
    if not value >= regression.null:  # the last model's coefficients are no start for this one
        for column in range(len(work.theta)):
            work.theta[column] = 0.0 if column else regression.level
        value = _penalised(regression, work)
    for _ in range(_MOST_STEPS):
        _expand(regression, work)
        for place in range(work.counts[SIZE]):
            column = work.order[place]
            work.gradient[column] -= times(regression.information, work, column) / work.g[0]
            work.gradient[column] -= work.ridge[column] * work.theta[column]
        factorise(regression, work)
        gain = solve_forward(work, work.gradient)
        if not gain > _CLOSE:
            break
        solve_back(work)
        copy(work.theta, work.saved)
        before, length = value, 1.0
        while True:
            take_step(work, length)
            value = _penalised(regression, work)
            if value > before:
                break
            copy(work.saved, work.theta)
            length /= 4
            if length < 1e-30:  # rounding hides what is left to gain
                return before
    return value + gain / 2


@kernel
def expand_at(regression: Regression, work: Workspace, inside: Booleans) -> None:
    """Set H and b for this model, at θ."""
    set_model(regression, work, inside)
    log_likelihood(regression, work)
    _expand(regression, work)
