"""Tikhonov regularisation in standard form (Eldén 1977): one pass over the directions for each t.

The scaled rows' errors u become unknowns, the other unknowns are eliminated by QR, and an SVD
leaves independent equations z = d u + error. Nothing is squared.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from priorwise.errors import NoPosteriorError
from priorwise.inference.exact.system import AugmentedSystem
from priorwise.numerics.arrays import Floats, Integers

_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Spectrum:
    """β = centre + fixed @ e + scaled @ u, with e ~ N(0, sigma² I) and, given t,

    u ~ N(z d t² / (1 + d² t²), sigma² t² / (1 + d² t²)).
    """

    centre: Floats
    fixed: Floats
    scaled: Floats
    d: Floats
    z: Floats
    residual: float  # the sum of squares that no t explains
    prior_df: int  # scaled rows beyond their rank
    prior_residual: float  # and the sum of squares by which they disagree
    df: float
    constant: float

    def variance(self, log_t: Floats) -> Floats:
        """The variance of u over sigma², (points, directions)."""
        return 1 / (np.exp(-2 * log_t)[:, None] + self.d**2)

    def evidence_parts(self, log_t: Floats) -> tuple[Floats, Floats]:
        """(c, SS), where log p(y | t, sigma) = c - df log(sigma) - SS / (2 sigma²)."""
        t_squared = np.exp(2 * log_t)
        inflation = 1 + np.outer(t_squared, self.d**2)
        constant = self.constant - self.prior_df * log_t - 0.5 * np.log(inflation).sum(axis=1)
        squares = self.residual + self.prior_residual / t_squared + (1 / inflation) @ self.z**2
        return constant, squares


def column_lengths(matrix: Floats) -> Floats:
    """Each column's length, or 1 where it is zero."""
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return np.where(lengths > 0, lengths, 1.0)


def _eliminate(
    equations: Floats, tableau: Floats, columns: Integers, others: Integers, lengths: Floats
) -> tuple[Floats, float]:
    """Solve for the unknowns in `columns`, and substitute them in the tableau's rows, in place.

    Those columns then stand for the equations' errors. Returns the equations that are left, in the
    `others` and the target, and the log determinant. QR with sorted rows and pivoted columns is
    stable under rows of any weight.
    """
    width, others, lengths = len(columns), np.append(others, -1), lengths[columns]
    if width == 0:
        return equations[:, others], 0.0
    scaled = equations[:, columns] / lengths
    order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
    q, r, pivots = linalg.qr(scaled[order], pivoting=True, check_finite=False)
    diagonal = np.abs(np.diag(r))
    if len(diagonal) < width or not diagonal.all():
        raise NoPosteriorError(
            "The data and the priors leave some coefficients undetermined. "
            "Drop the redundant columns, or give them a proper prior such as Ridge()."
        )
    gain = tableau[:, columns[pivots]] / lengths[pivots] @ linalg.lapack.dtrtri(r[:width])[0]
    rotated = q.T @ equations[:, others][order]
    tableau[:, others] -= gain @ rotated[:width]
    tableau[:, columns] = gain
    return rotated[width:], float(np.log(diagonal).sum() + np.log(lengths).sum())


def _spanning_columns(rows: Floats) -> tuple[Integers, Integers]:
    """Columns that span the matrix's range, whatever its rows' weights, and the other columns."""
    if len(rows) == 0:
        return np.arange(0), np.arange(rows.shape[1])
    balanced = rows / column_lengths(rows.T)[:, None]
    r, pivots = linalg.qr(balanced, mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(np.diag(r)) > _ROUNDING)
    return pivots[:rank], pivots[rank:]


def _singular(matrix: Floats, target: Floats, lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """(d, V, U' target). A d that is only rounding error in columns of these lengths is zero."""
    height, width = matrix.shape
    order = np.argsort(-lengths)  # graded columns keep their small singular values this way
    left, values, right = np.linalg.svd(matrix[:, order])
    rotation = np.empty((width, width))
    rotation[order] = right.T
    d, z = np.zeros(width), np.zeros(max(height, width))
    d[: len(values)], z[:height] = values, left.T @ target
    d[d < _ROUNDING * (lengths @ np.abs(rotation))] = 0
    return d, rotation, z


def diagonalise(system: AugmentedSystem) -> Spectrum:
    """The system's standard form, in the model's own coefficients."""
    lengths = column_lengths(system.fixed[: system.data_rows, :-1])
    bound, free = _spanning_columns(system.scaled[:, :-1] / lengths)
    # The rows that give β take every change of variables too, and end as its loadings on (e, u).
    tableau = np.vstack([system.fixed, system.substitution[:-1]])
    fixed, loading = tableau[: len(system.fixed)], tableau[len(system.fixed) :]
    disagreement, first_volume = _eliminate(system.scaled, tableau, bound, free, lengths)
    left, second_volume = _eliminate(fixed, loading, free, bound, lengths)
    d, rotation, z = _singular(left[:, :-1], left[:, -1], column_lengths(fixed[:, bound]))
    width, rank = len(lengths), len(bound)
    return Spectrum(
        centre=-loading[:, -1],
        fixed=loading[:, free],
        scaled=loading[:, bound] @ rotation,
        d=d,
        z=z[:rank],
        residual=float(z[rank:] @ z[rank:]),
        prior_df=len(disagreement),
        prior_residual=float(disagreement[:, -1] @ disagreement[:, -1]),
        df=system.count - width,
        constant=system.constant + 0.5 * width * np.log(2 * np.pi) - first_volume - second_volume,
    )
