"""What joint priors may know of the data: the sizes and cross-products of their columns."""

from __future__ import annotations

import reprlib
from functools import cached_property

import numpy as np
from scipy import linalg

from priorwise.data.prepare import Prepared
from priorwise.data.triangle import reduce_rows
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import ends, is_timed
from priorwise.model.defaults.weights import row_shares, weighs_by_frequency
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors import Prior
from priorwise.priors.joint import Columns

_ROUNDING = 8 * np.finfo(float).eps


def column_units(prepared: Prepared, columns: Integers, family: Family | None = None) -> Floats:
    """Each column's standard deviation. A constant column has its size instead, or else 1.

    Without a sigma, rows weigh by their trials or exposure, so totals give their patients' units.
    """
    rows, mean, sd = prepared.rows, prepared.column_mean[columns], prepared.column_sd[columns]
    if rows and family and not family.has_sigma and not weighs_by_frequency(rows, family):
        share, matrix = row_shares(rows, family), rows.matrix[:, columns]
        origin = matrix[share.argmax()].copy()  # from which a constant column is exactly zero
        matrix -= origin
        shift = share @ matrix
        mean, sd = origin + shift, np.sqrt(share @ (matrix - shift) ** 2)
        if family.has_trials and (count := _observations(prepared, family)) > 1:
            sd *= np.sqrt(count / (count - 1))  # exposure has units, so it gives no such count
    size = np.abs(mean)
    return np.where(sd > _ROUNDING * size, sd, np.where(size > 0, size, 1.0))


def _observations(prepared: Prepared, family: Family | None) -> float:
    """The rows, with their frequencies; or the trials."""
    triangle, rows = prepared.triangle, prepared.rows
    if triangle is not None:
        return triangle.count
    assert rows is not None
    if family and is_timed(family) and not family.has_sigma:  # a hazard is learned from events
        return max(float(rows.frequency @ np.isfinite(ends(rows.response)[1])), 2.0)
    trials = rows.frequency @ rows.size if family and family.has_trials else 0
    return float(trials or rows.frequency.sum())


class ModelColumns(Columns):
    """Some columns of one formula. `family` is None for a further one, which has no response."""

    def __init__(self, prepared: Prepared, family: Family | None, columns: Integers) -> None:
        self.prepared, self.columns = prepared, columns
        self.names = tuple(prepared.design.names[column] for column in columns)
        self.sd = column_units(prepared, columns, family and family.main)
        self.family = "a further formula"
        if family is not None:
            self.family = f"the {family.name} family" + " with further formulas" * bool(
                family.further and not prepared.design.levels
            )
        self.gaussian = family is not None and family.gaussian
        self.has_sigma = family is not None and family.has_sigma
        self.count = _observations(prepared, family)

    @cached_property
    def _factor(self) -> Floats:
        triangle, rows = self.prepared.triangle, self.prepared.rows
        if triangle is None:
            assert rows is not None
            triangle = reduce_rows(rows)
        return triangle.factor

    def information_root(self, prior: Prior) -> Floats:
        # Beneath a leading column of ones, R is the root for the centred columns.
        lead = int(self.prepared.design.intercept and 0 not in self.columns)
        return self._triangle(np.concatenate([[0], self.columns])[1 - lead :], prior)[lead:, lead:]

    def least_squares(self, prior: Prior) -> tuple[Floats, float]:
        factor, size = self._factor, len(self.prepared.design.names)
        self._triangle(np.arange(size), prior)
        residual = np.linalg.norm(factor[size:, size])
        estimate = linalg.solve_triangular(factor[:size, :size], factor[:size, size])
        if residual <= _ROUNDING * np.linalg.norm(np.abs(factor[:size, :size]) @ np.abs(estimate)):
            raise NoPosteriorError(
                f"The model fits the rows exactly, so {type(prior).__name__} has nothing to say of "
                "sigma. Use GPrior() or Ridge(), with a prior such as sigma=HalfNormal(1)."
            )
        return estimate[self.columns], float(residual**2)

    def _triangle(self, columns: Integers, prior: Prior) -> Floats:
        """R for these columns, by QR, with a positive diagonal. Refuses one that is singular."""
        factor, design = self._factor[:, columns], self.prepared.design
        refusal = f"{type(prior).__name__} needs the inverse of X'X, which does not exist: "
        if len(factor) < len(columns):
            raise PriorwiseError(
                f"{refusal}{len(factor)} rows are too few for {len(columns)} coefficients. "
                "Use Ridge(), Lasso() or Horseshoe(), or give it fewer columns."
            )
        root = np.linalg.qr(factor, "r")
        lead = int(design.intercept and columns[0] == 0)
        size, centred = np.linalg.norm(root, axis=0), np.linalg.norm(root[lead:], axis=0)
        noise = np.maximum(1e-12 * centred + _ROUNDING * size, np.finfo(float).tiny)
        _, values, directions = np.linalg.svd((root / noise)[lead:, lead:])
        involved = columns[lead:][np.linalg.norm(directions[values < 1], axis=0) > 1e-4]
        if len(involved):
            names = reprlib.repr([design.names[column] for column in involved])
            raise PriorwiseError(
                f"{refusal}the columns {names} are collinear or constant. Drop one, or use Ridge()."
            )
        return root * np.sign(np.diag(root))[:, None]
