"""Weights under which a sample has the gradient and Hessian of all the rows, by raking.

A row of chance p stands for itself and for 1/p - 1 others. That number is multiplied by
exp(a'λ / p), where a is the row's quadratic, until the sample's total is that of the rows which
were left out (Deville and Särndal 1992). λ minimises a convex function, by Newton's method with
conjugate gradients. The Hessian's diagonal preconditions those if that will do, or else its factor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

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
from priorwise.numerics.slices import slices

Inverse = Callable[[Floats], Floats]

_MOST_STEPS, _MOST_INNER, _MOST_HALVINGS = 10, 40, 20
_INNER_GAIN = 0.02  # the share of the residual that one Newton step may leave
# Equations. The Hessian costs their square for each row, so between these the diagonal is tried.
_ALWAYS_FACTORED, _MOST_FACTORED, _TRIED = 300, 5500, 12
_ROUNDING = 1e-5  # of its diagonal: single precision is twice as fast, and enough to precondition
_AT_ONCE = 1 << 21  # entries of A


def calibrate(point: Point, sample: WeightedRows, rest: Quadratic, error: float) -> WeightedRows:
    """To within `error` nats, if it can. Whatever is left shows when the coreset is checked."""
    doubtful = np.flatnonzero(sample.weight > 1)  # the others take no part
    equations = _Equations(_with_normaliser(point, sample.rows.take(doubtful)))
    goal, stretch = equations.flat(rest), sample.weight[doubtful]
    ridge = error**2 / len(goal)  # equations that hardly vary are given up, within that error
    others, multipliers = stretch - 1, np.zeros(len(goal))
    inverse = equations.preconditioner(others * stretch, ridge, goal - equations.total(others))
    for _ in range(_MOST_STEPS):
        residual = goal - equations.total(others) - ridge * multipliers
        if not np.linalg.norm(residual) > error:
            break
        step = equations.solve(others * stretch, ridge, residual, inverse, _MOST_INNER)[0]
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

    def preconditioner(self, weight: Floats, ridge: float, right: Floats) -> Inverse:
        """A rough inverse of A diag(weight) A' + ridge. A factor's columns need the better one."""
        diagonal = self.flat(self.found.squared().total(weight)) + ridge

        def divide(vector: Floats) -> Floats:
            return vector / diagonal

        if len(right) > _MOST_FACTORED or (
            len(right) > _ALWAYS_FACTORED and self.solve(weight, ridge, right, divide, _TRIED)[1]
        ):
            return divide
        root = diagonal**-0.5
        products = self._products(weight, root)
        products[np.diag_indices(len(root))] += ridge / diagonal + _ROUNDING * len(root) ** 0.5
        factor = linalg.cho_factor(products, overwrite_a=True, check_finite=False)
        return lambda vector: (
            root * linalg.cho_solve(factor, np.float32(root * vector), False, False)
        )

    def _products(self, weight: Floats, root: Floats) -> Any:
        """The upper triangle of A diag(weight) A', with each equation times its `root`."""
        found, (j, k) = self.found, self.lower
        inputs = np.repeat(np.arange(len(found.columns)), [*map(len, found.columns)])
        columns, products = np.vstack(found.columns), np.zeros((len(root),) * 2, np.float32, "F")
        for at in slices(len(weight), _AT_ONCE // len(root)):
            z, second = columns[:, at], found.second[inputs[j], inputs[k], at]
            block = np.vstack([z * found.first[inputs, at], z[j] * z[k] * second])
            single = np.float32(block * np.sqrt(weight[at]) * root[:, None])
            products = linalg.blas.ssyrk(
                1, np.transpose(single), 1, products, trans=1, overwrite_c=True
            )
        return products

    def solve(
        self, weight: Floats, ridge: float, right: Floats, inverse: Inverse, iterations: int
    ) -> tuple[Floats, bool]:
        """Roughly (A diag(weight) A' + ridge)⁻¹ right, and whether the iterations were enough."""
        answer, residual = np.zeros(len(right)), right.copy()
        direction = inverse(residual)
        size = first = residual @ direction
        for _ in range(iterations):
            image = self.total(weight * self.inner(direction)) + ridge * direction
            length = size / (direction @ image)
            answer, residual = answer + length * direction, residual - length * image
            turned, before = inverse(residual), size
            if not (size := residual @ turned) > _INNER_GAIN**2 * first:
                return answer, True
            direction = turned + size / before * direction
        return answer, False
