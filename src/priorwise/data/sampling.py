"""Weighted samples of rows, each drawn with its own chance (Poisson sampling)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from priorwise.data.chunks import Chunks
from priorwise.data.history import stacked
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.numerics.arrays import Floats

_UNIFORM_ROWS, _ROWS_PER_COLUMN = 2000, 20  # of a first sample, drawn with equal chances
_PER_DIRECTION = 8.0  # further rows in each chunk and stratum: all of a level that has no more
_SINGULAR = 1e-13  # of the largest eigenvalue, in columns of equal lengths


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Each row stands for `weight` of the rows that it was drawn from."""

    rows: Rows
    weight: Floats

    @classmethod
    def joined(cls, parts: Sequence[WeightedRows]) -> WeightedRows:
        return cls(stacked([each.rows for each in parts]), np.hstack([e.weight for e in parts]))

    @classmethod
    def drawn(cls, rows: Rows, chance: Floats, generator: np.random.Generator) -> WeightedRows:
        chosen = np.flatnonzero(generator.random(len(chance)) < chance)
        return cls(rows.take(chosen), 1 / np.minimum(chance[chosen], 1))

    @property
    def weighted(self) -> Rows:
        """The rows, with their weights in their frequencies."""
        return replace(self.rows, frequency=self.rows.frequency * self.weight)


def first_sample(chunks: Chunks, family: Family, columns: int) -> WeightedRows:
    """A sample that needs no fit, and yet has the rare levels with each kind of their responses."""
    rate = max(_UNIFORM_ROWS, _ROWS_PER_COLUMN * columns) / chunks.count
    return WeightedRows.joined([*chunks.map(partial(_by_leverage, family, rate))])


def _by_leverage(family: Family, rate: float, rows: Rows, number: int) -> WeightedRows:
    strata = _strata(family, rows)
    formulas = (rows,) if isinstance(family, Levelled) else (rows, *rows.further)
    chance = rate * rows.frequency / (rows.frequency.mean() or 1)
    for stratum in np.flatnonzero(np.bincount(strata)):
        members = np.flatnonzero(strata == stratum)
        for own in formulas:
            chance[members] += _PER_DIRECTION * _leverage(own.matrix.T.take(members, axis=1))
    return WeightedRows.drawn(rows, chance, np.random.default_rng([0, number]))


def _strata(family: Family, rows: Rows) -> np.ndarray:
    """A small number for each kind of response that can separate: a level, an event, a zero."""
    if isinstance(family, Levelled):
        return rows.response.astype(np.int64)
    side = family.sides(0, rows.response, rows.size).open
    return np.nan_to_num(side + 1, nan=3).astype(np.int64)


def _leverage(columns: Floats) -> Floats:
    """Of each row, beside an intercept. `columns` is (columns, rows), and is overwritten."""
    columns -= columns[:, :1].copy()  # a constant column is exactly zero
    columns -= columns.mean(axis=1, keepdims=True)
    products = columns @ columns.T
    length = np.sqrt(np.diag(products))
    length[length == 0] = 1
    values, vectors = np.linalg.eigh(products / length / length[:, None])
    clear = values > _SINGULAR * values.max(initial=0)
    white = (vectors[:, clear] / np.sqrt(values[clear])).T / length @ columns
    return np.einsum("ij,ij->j", white, white) + 1 / columns.shape[1]
