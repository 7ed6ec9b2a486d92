"""The covariance of a group's correlated effects u, by separation (Barnard, McCulloch, Meng 2000):

    u = B w,   w ~ N(0, C C'),   C = diag(s) L,

for a fixed basis B, sds s, and the Cholesky factor L of a correlation matrix. Several sds may
form a set, as those of a factor's contrasts do. Its first hyperparameter is then their root mean
square, and each later one is an sd over the root mean square of those before it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.numerics.arrays import Floats, Integers
from priorwise.structures.correlation import cholesky_of, partials_of

_NEARLY_ONE = 1 - 1e-15  # a correlation that has rounded to 1 would leave no inverse


@dataclass(frozen=True, eq=False)
class EffectCovariance:
    """`values` are always those of all the model's hyperparameters, along the last axis."""

    key: str  # of the prior on the correlations
    first: int  # the place of its first hyperparameter
    sets: Integers  # for each sd, the first of its set
    basis: Floats
    whitening: Floats  # the B that gives the effects of centred and whitened columns

    @property
    def size(self) -> int:
        return len(self.sets)

    @property
    def scales(self) -> range:
        """The places of its hyperparameters: the sds', then the partial correlations'."""
        return range(self.first, self.first + self.size * (self.size + 1) // 2)

    @property
    def as_written(self) -> Integers:
        """The effects that are entries of w."""
        return np.flatnonzero((self.basis == np.eye(self.size)).all(axis=1))

    @property
    def obliquity(self) -> float:
        """The condition number of w's columns. 1 by default, and large for a far origin."""
        columns = np.linalg.solve(self.whitening, self.basis)
        return float(np.linalg.cond(columns / np.linalg.norm(columns, axis=0)))

    def root(self, values: Floats) -> Floats:
        """B C, (..., size, size)."""
        sds, lower = self._parts(values)
        return self.basis @ (sds[..., None] * lower)

    def inverse_root(self, values: Floats) -> Floats:
        sds, lower = self._parts(values)
        return np.linalg.inv(lower) / sds[..., None, :] @ np.linalg.inv(self.basis)

    def log_determinant(self, values: Floats) -> Floats:
        """Of the root."""
        sds, lower = self._parts(values)
        own = np.log(sds) + np.log(np.linalg.diagonal(lower))
        return own.sum(axis=-1) + np.linalg.slogdet(self.basis)[1]

    def reported(self, values: Floats) -> Floats:
        """The sds and the correlations of u, in the order of `scales`."""
        root = self.root(values)
        sds = np.linalg.norm(root, axis=-1)
        later, earlier = np.tril_indices(self.size, -1)
        unit = root / sds[..., None]
        correlations = np.vecdot(unit[..., later, :], unit[..., earlier, :]).clip(-1, 1)
        return np.concatenate([sds, correlations], axis=-1)

    def values_for(self, root: Floats) -> Floats:
        """Its own hyperparameters, for the covariance root root' of u. The root may be wide."""
        lower = np.transpose(np.linalg.qr(np.linalg.solve(self.basis, root).T, "r"))
        lower = lower * np.where(np.diag(lower) < 0, -1, 1)
        squares = np.sum(lower**2, axis=1)
        spreads = squares.copy()
        for at, first in enumerate(self.sets):
            own = squares[self.sets == first]
            before = np.count_nonzero(self.sets[:at] == first)
            spreads[at] = own[before] / own[:before].mean() if before else own.mean()
        return np.append(np.sqrt(spreads), partials_of(lower).clip(-_NEARLY_ONE, _NEARLY_ONE))

    def _parts(self, values: Floats) -> tuple[Floats, Floats]:
        own = values[..., self.scales]
        sds = own[..., : self.size].copy()
        for first in np.flatnonzero(np.bincount(self.sets) > 1):
            members = np.flatnonzero(self.sets == first)
            squares = np.ones((*sds.shape[:-1], len(members)))
            for place, at in enumerate(members[1:], 1):
                squares[..., place] = own[..., at] ** 2 * squares[..., :place].mean(axis=-1)
            sds[..., members] = own[..., [first]] * np.sqrt(squares / squares.mean(-1)[..., None])
        return sds, cholesky_of(own[..., self.size :].clip(-_NEARLY_ONE, _NEARLY_ONE))
