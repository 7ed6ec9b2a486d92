"""Weights under which a sample has the gradient and Hessian of all the rows, by raking.

A row of chance p stands for itself and for 1/p - 1 others. That number is multiplied by
exp(a'λ / p), where a is the row's quadratic, until the sample's total is that of the rows which
were left out (Deville and Särndal 1992). λ minimises a convex function, by Newton's method with
conjugate gradients. The first Hessian preconditions those, or its diagonal if it is large.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from priorwise.data.chunks import slices
from priorwise.data.rows import Rows
from priorwise.data.sampling import WeightedRows
from priorwise.inference.coresets.derivatives import (
    Derivatives,
    Point,
    Quadratic,
    derivatives,
    scale_derivatives,
    scale_probes,
)
from priorwise.numerics.arrays import Floats

_MOST_STEPS, _MOST_INNER, _MOST_HALVINGS = 10, 40, 20
_INNER_GAIN = 0.02  # the share of the residual that one Newton step may leave
_MOST_FACTORED = 2000  # equations, whose Hessian costs their square for each row
_ROUNDING = 1e-12
_AT_ONCE = 1 << 20  # entries of A


def calibrate(point: Point, sample: WeightedRows, rest: Quadratic, error: float) -> WeightedRows:
    """To within `error` nats, if it can. Whatever is left shows when the coreset is checked."""
    doubtful = np.flatnonzero(sample.weight > 1)  # the others take no part
    equations = _Equations(_with_normaliser(point, sample.rows.take(doubtful)))
    goal, stretch = equations.flat(rest), sample.weight[doubtful]
    ridge = error**2 / len(goal)  # equations that hardly vary are given up, within that error
    others, multipliers = stretch - 1, np.zeros(len(goal))
    inverse = equations.rough_inverse(others * stretch, ridge)
    for _ in range(_MOST_STEPS):
        residual = goal - equations.total(others) - ridge * multipliers
        if not np.linalg.norm(residual) > error:
            break
        step = equations.solve(others * stretch, ridge, residual, inverse)
        growth = stretch * equations.inner(step)
        for _ in range(_MOST_HALVINGS):
            curved = others / stretch @ (np.expm1(growth) - growth) + ridge * (step @ step) / 2
            if curved < 0.9 * (step @ residual):
                break
            step, growth = step / 2, growth / 2
        else:
            break
        others, multipliers = others * np.exp(growth), multipliers + step
    weight = sample.weight.copy()
    weight[doubtful] = 1 + others
    return WeightedRows(sample.rows, weight)


def _with_normaliser(point: Point, rows: Rows) -> Derivatives:
    found, model = derivatives(point, rows), point.model
    if model.hyperparameters[0].learned:
        values = model.family.normaliser(rows.response, rows.size, scale_probes(point)[:, None])
        first, second = scale_derivatives(point, values * rows.frequency)
        found.first[-1] += first
        found.second[-1, -1] += second
    return found


class _Equations:
    """The rows' quadratics as the columns of a matrix A: a gradient, then half of a Hessian."""

    def __init__(self, found: Derivatives) -> None:
        self.found, self.width = found, found.places[-1].stop
        self.lower = np.tril_indices(self.width)

    def flat(self, quadratic: Quadratic) -> Floats:
        return np.append(quadratic.gradient, quadratic.hessian[self.lower])

    def total(self, weight: Floats) -> Floats:
        """A @ weight."""
        return self.flat(self.found.total(weight))

    def inner(self, vector: Floats) -> Floats:
        """vector @ A."""
        half = np.zeros((self.width, self.width))
        half[self.lower] = vector[self.width :] / 2
        return self.found.inner(Quadratic(vector[: self.width], half + half.T))

    def rough_inverse(self, weight: Floats, ridge: float) -> Callable[[Floats], Floats]:
        """Of A diag(weight) A' + ridge."""
        found, (j, k) = self.found, self.lower
        if (count := self.width + len(j)) > _MOST_FACTORED:
            diagonal = self.flat(found.squared().total(weight)) + ridge
            return lambda vector: vector / diagonal
        inputs = np.repeat(np.arange(len(found.columns)), [*map(len, found.columns)])
        columns, products = np.vstack(found.columns), np.zeros((count, count))
        for at in slices(len(weight), _AT_ONCE // count):
            z, second = columns[:, at], found.second[inputs[j], inputs[k], at]
            block = np.vstack([z * found.first[inputs, at], z[j] * z[k] * second])
            block *= np.sqrt(weight[at])
            products += block @ block.T
        products[np.diag_indices(count)] += ridge + _ROUNDING * np.diag(products)
        factor = linalg.cho_factor(products, check_finite=False)
        return partial(linalg.cho_solve, factor, check_finite=False)

    def solve(
        self, weight: Floats, ridge: float, right: Floats, inverse: Callable[[Floats], Floats]
    ) -> Floats:
        """Roughly (A diag(weight) A' + ridge)⁻¹ right, by conjugate gradients."""
        answer, residual = np.zeros(len(right)), right.copy()
        direction = inverse(residual)
        size = first = residual @ direction
        for _ in range(_MOST_INNER):
            image = self.total(weight * self.inner(direction)) + ridge * direction
            length = size / (direction @ image)
            answer, residual = answer + length * direction, residual - length * image
            turned, before = inverse(residual), size
            if not (size := residual @ turned) > _INNER_GAIN**2 * first:
                break
            direction = turned + size / before * direction
        return answer
