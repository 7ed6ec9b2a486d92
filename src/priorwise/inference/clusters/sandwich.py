"""The cluster-robust covariance J⁻¹ (Σ score score') J⁻¹ of Liang and Zeger (1986), in any family.

J is the likelihood's curvature, and the sum is over clusters. A learned scale is estimated with the
coefficients, and then integrated out.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from priorwise.inference.clusters import corrections
from priorwise.inference.clusters.coordinates import Coordinates
from priorwise.inference.clusters.corrections import Leverages
from priorwise.inference.clusters.curvature import curvatures, other_scores
from priorwise.inference.clusters.maximum import Maximum
from priorwise.model.approximation import ScaleLaw
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers

_QUANTILES = 201


class Sandwich:
    """Its parts, in the `coordinates`. `member` numbers each row's cluster."""

    def __init__(
        self, model: Model, top: Maximum, coordinates: Coordinates, member: Integers
    ) -> None:
        assert model.rows is not None
        self.model, self.top, self.coordinates = model, top, coordinates
        totals = sparse.csr_array((np.ones(len(member)), (member, np.arange(len(member)))))
        self._share = totals @ model.rows.frequency / model.rows.frequency.sum()
        self.df = len(self._share) - 1.0
        self.curvature, self._cross = curvatures(model, top, coordinates.directions)
        others = totals @ other_scores(model, top).T
        self._scale_scores = others[:, -1] - self._share * others[:, -1].sum()

        working, member = top.working, np.repeat(member, model.family.predictors)
        weight = np.sqrt(working.frequency * working.size)
        matrix = working.matrix * weight[:, None]
        residual = weight * (working.response - working.matrix @ top.coefficients)
        if model.ancillary:
            matrix, residual, member = self._shared_out(matrix, residual, member, others[:, :-1])
        columns = matrix @ coordinates.directions
        self.score = residual @ columns
        if not coordinates.penalised:
            residual -= columns @ self.score
        self.leverages = Leverages.of(columns, residual, member, coordinates.kept)

    def _shared_out(
        self, matrix: Floats, residual: Floats, member: Integers, scores: Floats
    ) -> tuple[Floats, Floats, Integers]:
        """The last working rows are for the family's own coefficients, and belong to no cluster.

        So each cluster gets its share of them, with the residuals that complete its `scores`.
        """
        own, count, root = list(self.model.ancillary), len(member), np.sqrt(self._share)[:, None]
        left = scores.copy()
        np.subtract.at(left, member, matrix[:count, own] * residual[:count, None])
        errors = np.linalg.solve(matrix[count:, own].T, (left / root).T).T
        return (
            np.vstack([matrix[:count], np.kron(root, matrix[count:])]),
            np.append(residual[:count], errors),
            np.append(member, np.repeat(np.arange(len(root)), len(own))),
        )

    @cached_property
    def bread(self) -> Floats:
        """The model's covariance, given the scale."""
        return linalg.inv(self.curvature)

    @cached_property
    def _scale_variance(self) -> float:
        return float(self.top.log_scales.var()) * self.model.hyperparameters[0].learned

    @cached_property
    def model_root(self) -> Floats:
        """L, such that L L' is the model's covariance with the scale integrated out."""
        drift = self.bread @ self._cross
        return linalg.cholesky(
            self.bread + self._scale_variance * np.outer(drift, drift), lower=True
        )

    @property
    def estimate(self) -> Floats:
        """A Newton step from the maximum, which undoes any penalty."""
        gradient = self.score + self.top.correction @ self.coordinates.directions
        step = self.model_root @ (self.model_root.T @ gradient)
        return self.coordinates.root @ self.top.coefficients + step

    def standardised(self, changes: Floats) -> Floats:
        """Rows of changes in the estimates, in coordinates where the model's covariance is I."""
        return linalg.solve_triangular(self.model_root, changes.T, lower=True).T

    def influence(self, power: float) -> Floats:
        """What each cluster adds to the estimates, standardised. See `Leverages.scores`."""
        changes = self.leverages.scores(power) @ self.bread
        scale = self._scale_variance * (self._inflated(power) - changes @ self._cross)
        return self.standardised(changes - np.outer(scale, self.bread @ self._cross))

    @cached_property
    def _scale_information(self) -> float:
        """Given the coefficients."""
        return float(1 / self._scale_variance + self._cross @ self.bread @ self._cross)

    def scale_influence(self, power: float) -> Floats:
        """What each cluster adds to the log scale, given the coefficients."""
        return self._inflated(power) / self._scale_information

    @cached_property
    def scale_sd(self) -> float:
        """Given the coefficients. Where its prior holds a scale its score is small, so it is never
        less than the model's.
        """
        robust = np.linalg.norm(self.scale_influence(0.5)) * corrections.stretch(self.df, np.inf)
        return max(float(robust), self._scale_information**-0.5)

    def scale_law(self) -> ScaleLaw:
        """It keeps the shape of its posterior, and the model's regression on the coefficients."""
        slopes = -self._cross @ self.coordinates.root / self._scale_information
        return scale_law(self.top, slopes, self.scale_sd)

    def _inflated(self, power: float) -> Floats:
        """The scores by the log scale, for which a cluster's leverage is its share of the rows."""
        return self._scale_scores * (1 - self._share) ** -power


def scale_law(top: Maximum, slopes: Floats, sd: float) -> ScaleLaw:
    """The law of a scale whose error, beside these slopes, has the shape of its draws."""
    levels = np.linspace(0.001, 0.999, _QUANTILES)
    errors = np.quantile(top.log_scales - top.log_scale, levels) * sd / top.log_scales.std()
    return ScaleLaw(slopes, top.log_scale - slopes @ top.coefficients + errors)
