"""A target whose log likelihood is its Taylor polynomial, so that a step reads no rows:

    l(x) = g'x + H[x, x] / 2 + T[x, x, x] / 6,

where x is γ and the family's log scale, less a mode and in posterior sds. H and T are differences
of the gradient, over one sd. The polynomial poses as a family's kernel, with a row for each of γ.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.inference.target.density import Target, log_likelihoods
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats
from priorwise.numerics.pointers import ahead
from priorwise.numerics.rows import Likelihood, address_of

_TERMS, _CENTRE, _PER_SD, _HEADER = range(4)  # of the options; then monomials, and coefficients


def _polynomial(
    count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
    options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    terms, monomials = int(options[_TERMS]), ahead(options, _HEADER)
    x = ahead(monomials, 1)
    for i in range(count):
        x[i], density[i], scale_slope[i] = eta[i], 0.0, 0.0
    x[count], products = (log_scale - options[_CENTRE]) * options[_PER_SD], ahead(x, count + 1)
    for j in range(count + 1 if terms > count + 2 else 0):
        for k in range(j + 1):
            products[j * (j + 1) // 2 + k] = x[j] * x[k]
    for i in range(count + 1):  # each derivative is a row of coefficients
        row, linear, quadratic = ahead(monomials, (i + 1) * terms), 0.0, 0.0
        for term in range(1, count + 2):
            linear += row[term] * monomials[term]
        for term in range(count + 2, terms):
            quadratic += row[term] * monomials[term]
        density[0] += x[i] * (row[0] + linear / 2 + quadratic / 3)
        if i < count:
            slope[i] = row[0] + linear + quadratic
        else:
            scale_slope[0] = (row[0] + linear + quadratic) * options[_PER_SD]


def polynomials(problem: Problem, theta: Floats, basis: Floats) -> Iterator[Target]:
    """The quadratic, then the cubic. `basis` is a root of the covariance, a block for γ first."""
    width, sigma = problem.width, problem.target.sigma
    steps = np.zeros((width + 1, len(theta)))
    steps[:width, :width] = basis[:width, :width].T
    steps[width, sigma] = basis[sigma, sigma] if sigma < problem.free else 0.0

    def gradients(x: Floats) -> Floats:
        return log_likelihoods(problem.target, theta + x @ steps, True)[1] @ steps.T

    axes = np.eye(width + 1)
    gradient, (up, down) = gradients(0 * axes[:1]), np.split(gradients(np.vstack([axes, -axes])), 2)
    coefficients = np.hstack([gradient.T, (up - down + up.T - down.T) / 4])
    yield _target(problem, theta, steps, coefficients)

    j, k = np.tril_indices(width + 1, -1)
    third = np.zeros((width + 1,) * 3)
    third[j, k] = third[k, j] = gradients(axes[j] + axes[k]) - up[j] - up[k] + gradient
    third[np.diag_indices(width + 1)] = up + down - 2 * gradient
    third = (third + third.transpose(1, 2, 0) + third.transpose(2, 0, 1)) / 3
    j, k = np.tril_indices(width + 1)
    products = third[:, j, k] * np.where(j == k, 0.5, 1.0)
    yield _target(problem, theta, steps, np.hstack([coefficients, products]))


def _target(problem: Problem, theta: Floats, steps: Floats, coefficients: Floats) -> Target:
    target, width, terms = problem.target, problem.width, coefficients.shape[1]
    columns, sd = np.linalg.inv(steps[:width, :width]), steps[width, target.sigma]
    header = [terms, theta[target.sigma], 1 / sd if sd else 0.0]
    options, ones = np.concatenate([header, np.ones(terms), coefficients.ravel()]), np.ones(width)
    return target._replace(
        likelihood=Likelihood(address_of(_polynomial), 1, 0, options, ones[:, None], ones, ones),
        columns=np.ascontiguousarray(columns),
        runs=np.array([[0, width, 0]]),
        ancillary=target.ancillary[:0],
        offset=-theta[None, :width] @ columns,
    )
