"""An unstructured covariance, non-centred on the residuals' own (Papaspiliopoulos et al. 2007).

Where the mean misses the visits by several sds, the covariance takes up the misses. It then follows
the coefficients closely along a curved ridge. So its Cholesky factor is written L = C(γ) U, where
C C' = S(γ), the mean product of the residuals. With no missed visit and the right Haar prior, U is
independent of γ. Any S gives the same posterior, so missed visits need only be filled in roughly.

A point is θ with the lower triangle of U in place of the scales, and logarithms on its diagonal.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np
from scipy import linalg

from priorwise.inference import thresholds
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.whitened import Whitened
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.structures.unstructured import Unstructured

_JITTER = 1e-12  # of a matrix's diagonal, which keeps it positive definite
_ROUNDS = 5  # of EM, that fill in the residuals of missed visits


class ResidualProducts:
    """S(γ), which is quadratic in γ. Missed visits are filled in at the given `gamma`."""

    def __init__(self, whitened: Whitened, errors: Unstructured, gamma: Floats) -> None:
        rows, self.origin = whitened.centred.rows, gamma
        assert rows is not None
        residuals = rows.response - rows.offset - rows.matrix @ gamma
        table = np.column_stack([-rows.matrix, residuals]) * np.sqrt(rows.size)[:, None]
        places = errors.places(whitened.rows.series)
        seen, self.patients = places[..., None] >= 0, len(places)
        table = table[places] * seen  # (patients, visits, columns)
        means = table.sum(axis=0) / seen.sum(axis=0)
        own = np.mean(table - means, axis=1, keepdims=True, where=seen)
        table = np.where(seen, table, means + own)
        table[..., -1], doubt = _filled_in(table[..., -1], seen[..., 0])
        products = np.tensordot(table, table, (0, 0)).transpose(1, 3, 0, 2) / len(table)
        products[-1, -1] += doubt
        products *= 1 + _JITTER * np.eye(len(doubt))
        self.products = (products + products.swapaxes(0, 1)) / 2  # (columns,) * 2 + (visits,) * 2

    def slopes(self, gammas: Floats) -> tuple[Floats, Floats]:
        """S (points, visits, visits), and its derivatives (points, γ, visits, visits)."""
        shifts = gammas - self.origin  # a trajectory that diverges must still get a Cholesky factor
        weights = np.column_stack(
            [np.where(np.abs(shifts) < 1e100, shifts, 0), np.ones(len(shifts))]
        )
        halves = np.tensordot(weights, self.products, 1)
        return np.einsum("pc,pcij->pij", weights, halves), 2 * halves[:, :-1]

    def ridges(self) -> Floats:
        """The directions (any, γ) whose information is mostly lost by not knowing the covariance.

        Each is as long as its sd would be if that were known.
        """
        (products,), (slopes,) = self.slopes(self.origin[None])
        precision = np.linalg.inv(products)
        relative = precision @ slopes
        lost = np.einsum("aij,bji->ab", relative, relative) / 2
        complete = np.tensordot(self.products[:-1, :-1], precision)
        complete += np.diag(_JITTER * np.diag(complete) + 1e-300)  # columns may be collinear
        shares, directions = linalg.eigh(lost, complete)
        return directions.T[shares > thresholds.MISSING_INFORMATION] / self.patients**0.5


def _filled_in(residuals: Floats, seen: Booleans) -> tuple[Floats, Floats]:
    """Each unseen one at its mean given the patient's others, and their mean covariance so."""
    (count, size), lacking = seen.shape, ~seen.all(axis=1)
    unseen = ~seen[lacking, :, None] & ~seen[lacking, None]
    doubt = least = np.diag(residuals.var(axis=0) + 1e-12 * np.mean(residuals**2)) / count**2
    for _ in range(_ROUNDS):
        errors = residuals - residuals.mean(axis=0)
        precision = np.linalg.inv(errors.T @ errors / count + doubt)
        given = np.linalg.inv(np.where(unseen, precision, np.eye(size))) * unseen
        residuals[lacking] -= np.einsum("pij,pj->pi", given, errors[lacking] @ precision)
        doubt = least + given.sum(axis=0) / count
    return residuals, doubt


class NonCentred:
    """The target of a model whose learned scales are just its whole covariance."""

    def __init__(self, whitened: Whitened, errors: Unstructured, products: ResidualProducts):
        rows = copy(whitened.rows)
        rows.shears = False
        self.problem, self.products = replace(whitened, rows=rows).pose(), products
        self.size = size = len(errors.visits)
        places = self.problem.place[[0, *errors.scales]]
        self.of_sds, self.of_partials = places[:size], places[size:]
        self.contrasts = np.vstack([errors.shares, errors.contrasts])  # of the log sds
        self.own = slice(self.problem.width, self.problem.free)
        self.lower, self.below = np.tri(size, dtype=bool), np.tri(size, k=-1, dtype=bool)
        self.diagonal = np.eye(size, dtype=bool)

    def start_at(self, gammas: Floats) -> Floats:
        """Points with U at the identity."""
        points = np.tile(self.problem.guess, (len(gammas), 1))
        points[:, : self.own.start], points[:, self.own] = gammas, 0
        return points

    def to_theta(self, points: Floats) -> Floats:
        root = np.linalg.cholesky(self.products.slopes(points[:, : self.own.start])[0])
        lower = root @ self._standard(points)
        return self._theta(points, lower, self._left(lower))

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density, with the Jacobian, and its gradient."""
        width, below, ranks = self.own.start, self.below, np.arange(self.size)
        products, slopes = self.products.slopes(points[:, :width])
        root, standard = np.linalg.cholesky(products), self._standard(points)
        lower = root @ standard
        left = self._left(lower)
        value, gradient = evaluate(self.problem.target, self._theta(points, lower, left))
        value += np.log(root[:, ranks, ranks]) @ ranks - np.log(left[:, below]).sum(axis=1)

        by_partial, by_log_left = np.zeros_like(lower), np.zeros_like(lower) - below
        by_partial[:, below] = gradient[:, self.of_partials] / left[:, below]
        by_log_left[..., 0] += gradient[:, self.of_sds] @ self.contrasts
        by_log_left[..., 1:] -= (by_partial * lower)[..., :-1]
        by_lower = by_partial + lower * np.cumsum(by_log_left / left**2, axis=-1)
        by_standard = root.mT @ by_lower
        gradient[:, self.own] = (by_standard * np.where(self.diagonal, standard, 1))[:, self.lower]
        # Through the Cholesky factor, as in Murray (2016).
        inner = (by_standard @ standard.mT + np.diag(ranks)) * (below + self.diagonal / 2)
        inverse = np.linalg.inv(root)
        gradient[:, :width] += np.einsum("pij,pcij->pc", inverse.mT @ inner @ inverse, slopes)
        return value, gradient

    def _standard(self, points: Floats) -> Floats:
        """U."""
        found = np.zeros((len(points), self.size, self.size))
        found[:, self.lower] = points[:, self.own]
        found[:, self.diagonal] = np.exp(found[:, self.diagonal])
        return found

    def _left(self, lower: Floats) -> Floats:
        """The length of each row of L from each column on; 1 above the diagonal."""
        return np.sqrt(np.cumsum(lower[..., ::-1] ** 2, axis=-1)[..., ::-1] + ~self.lower)

    def _theta(self, points: Floats, lower: Floats, left: Floats) -> Floats:
        thetas = points.copy()
        thetas[:, self.of_sds] = np.log(left[..., 0]) @ self.contrasts.T
        ratios = (lower[..., :-1] / left[..., 1:])[:, self.below[:, :-1]]
        thetas[:, self.of_partials] = np.arcsinh(ratios)
        return thetas
