"""The regression of some rows' errors on others' in their series: e = Σ weights × known + sd × z.

On the rows before it, z is a row's innovation: independent standard normals, whose densities
multiply to the likelihood. On known rows it is a forecast. Errors here are times √size, and sds are
in sigmas. Rows whose neighbours lie alike are of one kind, and share their weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from priorwise.data.rows import SeriesRows
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.structures.errors import Errors

if TYPE_CHECKING:
    from scipy import sparse

_CELLS = 2**21  # of covariance matrices, at a time


@dataclass(frozen=True, eq=False)
class Conditioning:
    """Arrays of errors are (rows, draws)."""

    known: Integers  # (rows, neighbours), or -1
    kind: Integers
    weights: Floats  # (kinds, neighbours, draws)
    sds: Floats  # (kinds, draws)

    @classmethod
    def of(
        cls, errors: Errors, values: Floats, time: Floats, known: Integers, known_time: Floats
    ) -> Conditioning:
        """For rows at these times, given those that `known` picks from the known times."""
        times = np.column_stack([known_time[known], time])
        times = np.rint(times - time[:, None] * errors.stationary).astype(np.int64)
        times[:, :-1] = np.where(known < 0, times[:, -1:], times[:, :-1])
        first, kind = distinct_rows(times)
        times, values = times[first], values.reshape(-1, values.shape[-1])
        step = max(1, _CELLS // (times.size * times.shape[1]))
        parts = [
            _solve(errors, values[at : at + step], times) for at in range(0, len(values), step)
        ]
        weights, sds = (np.concatenate(part) for part in zip(*parts, strict=True))
        return cls(known, kind, np.moveaxis(weights, 0, -1).copy(), sds.T.copy())

    @classmethod
    def in_order(cls, errors: Errors, values: Floats, series: SeriesRows) -> Conditioning:
        """Each row on those before it."""
        known = neighbours(series, series, errors.neighbours)[0]
        return cls.of(errors, values, series.time, known, series.time)

    def mean(
        self, errors: Callable[[Integers], Floats], part: slice | Integers = slice(None)
    ) -> Floats:
        """Of these rows' errors, given a function from known rows' numbers to theirs."""
        known, kind = self.known[part], self.kind[part]
        used = np.flatnonzero((known >= 0).any(axis=0))
        terms = (self.weights[kind, at] * errors(known[:, at].clip(0)) for at in used)
        return sum(terms, np.zeros((len(kind), 1)))

    def sd(self, part: slice | Integers = slice(None)) -> Floats:
        return self.sds[self.kind[part]]

    def whiten(self, errors: Floats) -> Floats:
        """z, where the known rows are these same ones."""
        return (errors - self.mean(errors.__getitem__)) / self.sd()

    def colour(self, innovations: Floats, series: SeriesRows) -> Floats:
        """The inverse of `whiten`, for a conditioning `in_order`."""
        (order, follows), errors = series.in_order, innovations * self.sd()
        places = np.arange(len(order))
        depth = places - np.maximum.accumulate(places * ~follows)
        for rows in np.split(order[np.argsort(depth)], np.cumsum(np.bincount(depth))[:-1])[1:]:
            errors[rows] += self.mean(errors.__getitem__, rows)
        return errors

    def matrix(self) -> sparse.csr_array:
        """`whiten` at the first draw, as a sparse matrix."""
        from scipy import sparse

        count, (row, at) = len(self.kind), np.nonzero(self.known >= 0)
        entries = self.weights[self.kind[row], at, 0], (row, self.known[row, at])
        net = sparse.eye_array(count) - sparse.csr_array(entries, (count, count))
        return sparse.csr_array(sparse.diags_array(1 / self.sds[self.kind, 0]) @ net)


def _solve(errors: Errors, values: Floats, times: Integers) -> tuple[Floats, Floats]:
    """The last of each kind's times on the others. One that equals it stands for none."""
    matrix = errors.covariance(values, times[:, :, None], times[:, None, :])
    present = times != times[:, -1:]
    present[:, -1] = True
    matrix = np.where(present[:, :, None] & present[:, None, :], matrix, np.eye(times.shape[1]))
    inner, cross = matrix[..., :-1, :-1], matrix[..., :-1, -1:]
    weights = cross / inner if inner.shape[-1] == 1 else np.linalg.solve(inner, cross)
    variance = matrix[..., -1, -1] - np.sum(weights * cross, axis=(-2, -1))
    return weights[..., 0].astype(float), np.sqrt(np.fmax(variance, 1e-16 * matrix[..., -1, -1]))


def neighbours(rows: SeriesRows, known: SeriesRows, count: int) -> tuple[Integers, Integers]:
    """For each row, the nearest known ones of its series before it, and after it; or -1."""
    keys, order = known.keys, known.in_order[0]

    def nearest(side: int) -> Integers:
        edge = np.searchsorted(keys, rows.level + 1j * (rows.time + side / 2)) - (side < 0)
        wanted = edge[:, None] + side * np.arange(count)
        places = wanted.clip(0, len(keys) - 1)
        own = (places == wanted) & (keys.real[places] == rows.level[:, None])
        return np.where(own, order[places], -1)

    return nearest(-1), nearest(1)
