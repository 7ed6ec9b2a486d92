"""A sandwich's corrections for few clusters, in coordinates where the model's covariance is I.

A cluster's residuals are too small by (I - H)^½, for its block H of the hat matrix. Undoing that is
the CR2 estimator of Bell and McCaffrey (2002), who also give each estimate Satterthwaite's degrees
of freedom. Here H is held by its eigenvectors, which are no more than the columns.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from priorwise.inference import thresholds
from priorwise.numerics.arrays import Booleans, Floats, Integers

_ALONE = 1e-6  # 1 - leverage, below which a cluster has a direction to itself
_NOTHING = 1e-10  # of the model's variance: what rounding leaves where no cluster varies
_DEPENDENT = 0.02  # a singular value of unit rows, beside their largest
_LEVEL = 0.975  # the quantile at which Student's laws are matched


@dataclass(frozen=True, eq=False)
class Leverages:
    """A line for each eigenvector of each cluster's block of the hat matrix."""

    columns: Floats  # the design along it
    fitted: Floats  # the same, times the root of the share of each direction that a penalty leaves
    residual: Floats
    leverage: Floats
    totals: sparse.csr_array  # (clusters, lines), which adds up each cluster's lines

    @classmethod
    def of(cls, columns: Floats, residual: Floats, member: Integers, kept: Floats) -> Leverages:
        """The hat matrix is F F', for F = columns @ kept. Clusters of one size go together."""
        sizes, order, width = np.bincount(member), np.argsort(member, kind="stable"), len(kept)
        starts, found = np.cumsum(sizes) - sizes, []
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            places = order[starts[alike, None] + np.arange(size)]
            table = np.concatenate([columns[places], residual[places, None]], axis=2)
            table = np.asarray(np.linalg.qr(table, "r"))[:, :width] if size > width else table
            fitted = table[..., :-1] @ kept
            leverage, turn = np.linalg.eigh(fitted @ fitted.mT)
            table = (turn.mT @ table).reshape(-1, width + 1)
            found.append((table, leverage.ravel(), np.repeat(alike, leverage.shape[1])))
        table, leverage, owner = map(np.concatenate, zip(*found, strict=True))
        totals = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
        return cls(table[:, :-1], table[:, :-1] @ kept, table[:, -1], leverage, totals)

    @property
    def alone(self) -> Booleans:
        """The lines that the fit reproduces whatever their errors, as a fixed effect does."""
        return self.leverage > 1 - _ALONE

    def inflation(self, power: float) -> Floats:
        """(1 - leverage)^-power, and zero where nothing is left to inflate.

        At a power of 1 this is one Newton step towards the fit without the cluster, which under a
        link overshoots if it is long. So beyond CR2's power, the leverage has a limit.
        """
        left, unbiased = np.fmax(1 - self.leverage, _ALONE), min(power, 0.5)
        limited = np.fmax(left, 1 - thresholds.MOST_JACKKNIFED_LEVERAGE)
        return left**-unbiased * limited ** (unbiased - power) * ~self.alone

    def scores(self, power: float) -> Floats:
        """By cluster: as they are at a power of 0, CR2's at 1/2, and the jackknife's at 1."""
        return self.totals @ (self.columns * (self.residual * self.inflation(power))[:, None])

    def degrees_of_freedom(self, quantities: Floats) -> Floats:
        """Satterthwaite's, for the variance of each row's combination, under independent errors."""
        found, inflation = np.full(len(quantities), np.inf), self.inflation(0.5)
        for number, quantity in enumerate(quantities):
            loadings = self.columns @ quantity * inflation
            own = self.totals @ (loadings**2 * (1 - self.leverage))
            if own.sum() <= _ALONE * quantity @ quantity:
                continue
            squares = own @ own
            if own.sum() ** 2 < thresholds.MANY_CLUSTERS * squares:
                shared = self.totals @ (self.fitted * loadings[:, None])
                products = shared @ shared.T if len(shared) < len(shared.T) else shared.T @ shared
                squares += max(np.sum(products**2) - np.sum(np.sum(shared**2, axis=1) ** 2), 0)
            found[number] = own.sum() ** 2 / squares
        return found


def stretch(df: Floats | float, tails: Floats | float) -> Floats:
    """What widens the 95% interval of Student's law with `tails` to that of one with `df`."""
    return special.stdtrit(np.maximum(df, 1), _LEVEL) / special.stdtrit(tails, _LEVEL)


def completed(influence: Floats, raw: Floats, alone: Floats) -> tuple[Floats, Floats]:
    """The covariance, and the part of it that is the model's, for want of clusters to estimate it.

    Corrected scores do not quite add up to zero, so they span a little more than the `raw` ones.
    """
    rank = np.sum(linalg.svdvals(raw - raw.mean(axis=0)) ** 2 > _NOTHING)
    sizes, turn = np.linalg.eigh(influence.T @ influence)
    estimated = turn[:, len(sizes) - rank :] * np.sqrt(sizes[len(sizes) - rank :].clip(0))
    covariance = estimated @ estimated.T + alone.T @ alone
    sizes, turn = np.linalg.eigh(covariance)
    empty = turn[:, sizes < _NOTHING * max(sizes[-1] * 1e-3, 1)]
    return covariance + empty @ empty.T, alone.T @ alone + empty @ empty.T


def nearest_orthogonal(keys: Floats) -> Floats:
    """Rows F near the keys' directions, such that F'F projects on their span (Löwdin 1950)."""
    left, sizes, right = np.linalg.svd(_unit(keys), full_matrices=False)
    return left[:, sizes > 1e-7] @ right[sizes > 1e-7]


def decorrelated(covariance: Floats, frame: Floats, df: float) -> Floats:
    """With less of the correlations that involve the keys, whose `nearest_orthogonal` is given.

    Few clusters show correlations by chance, through which a prior on one key would make other
    estimates falsely precise. Each key explains about 1/df of their variance in that way.
    """
    variances = np.sum(_unit(frame) @ covariance * _unit(frame), axis=1)
    rest = np.eye(len(covariance)) - frame.T @ frame
    apart = rest @ covariance @ rest + frame.T * variances @ frame
    weight = min(thresholds.DECORRELATION * np.sum(frame**2) / df, 1)
    return (1 - weight) * covariance + weight * apart


def widened(covariance: Floats, quantities: Floats, wanted: Floats) -> Floats:
    """With enough added to give each quantity its wanted variance.

    The first addition has the model's correlations, and so widens none that lacks nothing. It is
    exact unless the quantities are nearly dependent; the least that they then lack follows.
    """
    from scipy import optimize  # slow to import

    squares = np.sum(quantities**2, axis=1)
    along, wanted = _unit(quantities), wanted[squares > 0] / squares[squares > 0]
    lacking = (wanted - np.sum(along @ covariance * along, axis=1)).clip(0)
    root = np.linalg.lstsq(along, np.sqrt(lacking)[:, None] * along, rcond=_DEPENDENT)[0]
    covariance = covariance + root @ root.T
    lacking = wanted - np.sum(along @ covariance * along, axis=1)
    if not (short := lacking > 1e-9 * wanted).any():
        return covariance
    along = along[short]
    root = linalg.cholesky((along @ along.T) ** 2 + 1e-9 * np.eye(len(along)))
    goal = linalg.solve_triangular(root, lacking[short], trans="T")
    return covariance + along.T * optimize.nnls(root, goal, maxiter=50 * len(goal))[0] @ along


def _unit(rows: Floats) -> Floats:
    """Those that are not zero, at a length of one."""
    lengths = np.linalg.norm(rows, axis=1)
    return rows[lengths > 0] / lengths[lengths > 0, None]
