"""The likelihood's quadratic expansion as weighted least squares (Nelder and Wedderburn 1972).

For a row's gradient g and curvature H at eta, the working response is eta + H⁻¹ g, of weight H.
With several predictors H = L L', and each column of L gives a working row. Ancillary coefficients
join each row by their regression on its eta, and their Schur complement gives a few more rows.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from priorwise.data.rows import GroupRows, Rows
from priorwise.data.triangle import ShiftedTriangle, reduce_rows
from priorwise.families.information import LONGEST_STEP
from priorwise.model.model import Model
from priorwise.model.predictors import offsets
from priorwise.numerics.arrays import Floats, Integers

_SINGULAR = 1e-12  # of the largest curvature
_AT_ONCE = 1 << 22  # numbers in the working rows


def working_rows(
    model: Model,
    matrix: Floats,
    predictor_of: Integers,
    eta: Floats,
    log_scale: float,
    at_mode: bool,
    weight: Floats | float = 1.0,
    sd: Floats | float = 0.0,
) -> Rows:
    """Normal rows of variance 1/size, for these columns, which `predictor_of` assigns.

    g and H are averaged over eta ± sd, if that is given.
    """
    rows = model.rows
    assert rows is not None
    around = (eta - sd, eta + sd) if np.any(sd) else (eta,)
    found = [
        model.family.information(at, rows.response, rows.size, log_scale, at_mode) for at in around
    ]
    gradient, curvature = (np.mean(part, axis=0) for part in zip(*found, strict=True))
    count = len(gradient)
    net = eta[:count] - offsets(rows)
    if count == 1:
        working, size = net[0] + gradient[0] / curvature[0, 0], curvature[0, 0] * weight
        normal = replace(rows, matrix=matrix, response=working, offset=0 * working, size=size)
        if not model.ancillary:
            return normal
        places = np.argsort(predictor_of, kind="stable")[-len(model.ancillary) :]
        return _with_ancillary(model, normal, places, eta, gradient[0], curvature[0, 0], weight)
    lower = np.linalg.cholesky(curvature.T)
    working = net.T[:, None] @ lower + np.linalg.solve(lower, gradient.T[..., None]).mT
    groups = tuple(
        GroupRows(np.repeat(members.level, count), (members.value[:, None] * lower[:, k]).ravel())
        for k, own in enumerate((rows, *rows.further))
        for members in own.groups
    )
    stacked = (matrix[:, None] * lower[:, predictor_of].mT).reshape(working.size, -1)
    size, frequency = np.repeat([weight * np.ones(len(matrix)), rows.frequency], count, axis=1)
    position = np.repeat(rows.position, count)
    return Rows(stacked, working.ravel(), 0 * size, size, frequency, position, groups)


def working_factor(
    model: Model, matrix: Floats, predictor_of: Integers, eta: Floats, log_scale: float,
    at_mode: bool, weight: Floats | float,
) -> Floats:  # fmt: skip
    """The triangle of `working_rows`. Several predictors multiply those, so they come in parts."""
    rows, given = model.rows, (log_scale, at_mode)
    assert rows is not None
    step = max(_AT_ONCE // (len(eta) * matrix.shape[1]), matrix.shape[1])
    if not model.further or len(matrix) <= step:
        return reduce_rows(working_rows(model, matrix, predictor_of, eta, *given, weight)).factor
    weights = weight * np.ones(len(matrix))

    def triangle(part: slice) -> ShiftedTriangle:
        own = replace(model, rows=rows.take(part)), matrix[part], predictor_of, eta[:, part]
        return ShiftedTriangle.of(working_rows(*own, *given, weights[part]))

    parts = (slice(start, start + step) for start in range(0, len(matrix), step))
    return reduce(add, map(triangle, parts)).triangle().factor


def _with_ancillary(
    model: Model, normal: Rows, places: Integers, eta: Floats, gradient: Floats,
    curvature: Floats, weight: Floats | float,
) -> Rows:  # fmt: skip
    """Complete the working rows of the one predictor. `places` are the ancillary columns."""
    assert model.rows is not None
    frequency, values = model.rows.frequency * weight, eta[1:, 0]
    own, cross, square = model.family.ancillary_information(eta, model.rows.response, frequency)
    loadings = cross / (frequency * curvature)
    sizes, turn = np.linalg.eigh(square - loadings @ cross.T)
    left = (own - loadings @ (frequency * gradient)) @ turn
    sizes = np.fmax(np.fmax(sizes, np.abs(left) / LONGEST_STEP), _SINGULAR * square.max())
    count, more = len(frequency), (0, len(values))
    matrix = np.zeros((count + len(values), normal.matrix.shape[1]))
    matrix[:count] = normal.matrix
    matrix[:, places] = np.vstack([loadings.T, turn.T])
    response = np.append(normal.response + values @ loadings, values @ turn + left / sizes)
    groups = tuple(GroupRows(np.pad(g.level, more), np.pad(g.value, more)) for g in normal.groups)
    size, frequency = np.append(normal.size, sizes), np.append(normal.frequency, 1 + 0 * values)
    return Rows(matrix, response, 0 * size, size, frequency, np.pad(normal.position, more), groups)


def row_curvatures(model: Model, eta: Floats, log_scale: Floats, k: int) -> tuple[Floats, Floats]:
    """The gradients and curvatures (draws, rows) by predictor k, at draws of eta and the scale."""
    rows = model.rows
    assert rows is not None
    found = np.empty((2, len(eta), len(rows.size)))
    for draw, at in enumerate(zip(eta, log_scale.tolist(), strict=True)):
        gradient, curvature = model.family.information(at[0], rows.response, rows.size, at[1], True)
        found[:, draw] = gradient[k] * rows.frequency, curvature[k, k] * rows.frequency
    return found[0], found[1]
