"""An unstructured covariance, non-centred on the residuals' own (Papaspiliopoulos et al. 2007).

Where the mean misses the visits by several sds, the covariance takes up the misses. It then follows
the coefficients closely along a curved ridge. So its Cholesky factor is written L = C(γ) B⁻¹,
where C C' = S(γ), the mean product of the residuals. With no missed visit and the right Haar prior,
B is Bartlett's factor: its entries are nearly normal, and independent of each other and of γ. Any S
gives the same posterior, so missed visits need only be filled in roughly.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np
from scipy import linalg

from priorwise.inference import thresholds
from priorwise.inference.target import noncentring
from priorwise.inference.target.problem import Problem, pose
from priorwise.inference.target.varying import HEADER, Memory, Places, Varying, memory_of, split
from priorwise.inference.target.whitened import Whitened, WhitenedRows
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.foreign import GEMV
from priorwise.structures.unstructured import Unstructured

_JITTER = 1e-12  # of a matrix's diagonal, which keeps it positive definite
_ROUNDS = 5  # of EM, that fill in the residuals of missed visits


class ResidualProducts:
    """S(γ), which is quadratic in γ. Missed visits are filled in at the given `gamma`."""

    def __init__(self, whitened: Whitened, errors: Unstructured, order: Integers, gamma: Floats):
        rows, self.origin = whitened.centred.rows, gamma
        assert rows is not None
        matrix = rows.matrix[:, order]
        residuals = rows.response - rows.offset - matrix @ gamma
        table = np.column_stack([-matrix, residuals]) * np.sqrt(rows.size)[:, None]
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

    def ridges(self) -> Floats:
        """The directions (any, γ) whose information is mostly lost by not knowing the covariance.

        Each is as long as its sd would be if that were known.
        """
        precision = np.linalg.inv(self.products[-1, -1])
        relative = precision @ (2 * self.products[-1, :-1])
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


class NonCentred(Varying):
    """Whitened rows whose whole covariance is learned. Its F is a fixed normal approximation."""

    callback = staticmethod(noncentring.callback)
    shears = True

    def __init__(self, rows: WhitenedRows, errors: Unstructured, products: ResidualProducts):
        self.rows, self.errors, self.products = copy(rows), errors, products
        self.rows.adds_rows = False
        self.derives, self.joint = errors.scales, [0, *errors.scales]
        self.shaping = [at for at in rows.shaping if at not in errors.scales]
        size = len(errors.visits)
        self.density_cost = rows.density_cost + size**2 * (size + 30) + products.products.size / 8

    def pose(self, rest: Model, log_scales: Floats) -> Problem:
        """Its first θ has γ at the products' origin, and B at the identity."""
        self.log_sigma = log_scales[0]
        problem = pose(rest, (), log_scales, [self])
        problem.guess[: problem.width] = self.products.origin
        problem.guess[problem.target.joint] = 0
        return problem

    def set_triangle(self, problem: Problem, table: Floats) -> None:
        """F, from rows [X y] that stand for the likelihood."""
        triangle = linalg.qr(table, mode="r")[0][: problem.width]
        split(problem.target.varying)[-1][HEADER:][: triangle.size] = triangle.ravel()

    def memory(self, places: Places, start: int) -> Floats:
        memory, size, width = Memory(start), len(self.errors.visits), len(places.order)
        products = self.products.products[..., *np.tril_indices(size)]
        arrays: Sequence[np.ndarray | int] = (
            np.append(self.products.origin, self.log_sigma),
            np.vstack([self.errors.shares, self.errors.contrasts]), products, width + 1,
            products[0].size, products.shape[-1], noncentring.SQUARES * size**2,
            memory_of([self.rows], places._replace(sigma=places.scales[0])),
        )  # fmt: skip
        given = GEMV, width, size, places.sigma, places.scales[0]
        directory = noncentring.Directory(*given, *map(memory.add, arrays))
        memory.add(np.array([memory.add(np.array(directory))]))
        return np.concatenate(memory.parts)
