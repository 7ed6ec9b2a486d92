"""Weighted samples of rows, each drawn with its own chance (Poisson sampling)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from priorwise.data.chunks import Chunks
from priorwise.data.rows import Rows, stacked
from priorwise.data.summaries import Moments
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.numerics.arrays import Floats

_UNIFORM_ROWS, _ROWS_PER_COLUMN = 2000, 20  # of a first sample, drawn with equal chances
# Further rows for each direction of the columns and each stratum: in all, and the range in a chunk.
_PER_DIRECTION, _PER_CHUNK = 64, (4, 16)
_MOST_STEPS = 12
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
    chances = partial(by_leverage, family, chunks.count, _ROWS_PER_COLUMN * columns)

    def draw(rows: Rows, number: int) -> WeightedRows:
        return WeightedRows.drawn(rows, chances(rows), np.random.default_rng([0, number]))

    return WeightedRows.joined([*chunks.map(draw)])


def by_leverage(family: Family, count: int, uniform: int, rows: Rows) -> Floats:
    """The chances in one chunk of `count` rows, of which so many are to have `uniform` ones."""
    strata = _strata(family, rows)
    formulas = (rows,) if isinstance(family, Levelled) else (rows, *rows.further)
    chance = max(uniform, _UNIFORM_ROWS) / count * rows.frequency / (rows.frequency.mean() or 1)
    gain = np.clip(_PER_DIRECTION * len(chance) / count, *_PER_CHUNK)
    for stratum in np.flatnonzero(np.bincount(strata)):
        members = np.flatnonzero(strata == stratum)
        for own in formulas:
            chance[members] += gain * _leverage(own.matrix.T.take(members, axis=1))
    return chance


def with_means(sample: WeightedRows, moments: Sequence[Moments]) -> WeightedRows:
    """Raked to the count, and to the column means of the first formulas, as far as it can be."""
    rows, others = sample.rows, sample.weight - 1
    formulas = zip((rows, *rows.further), moments, strict=False)
    columns = [(own.matrix - m.mean) / np.where(m.sd() > 0, m.sd(), 1) for own, m in formulas]
    table = np.column_stack([np.ones(len(others)), *columns]) * rows.frequency[:, None]
    goal = np.eye(1, table.shape[1])[0] * moments[0].count
    for _ in range(_MOST_STEPS):
        products = (table.T * (others * sample.weight)) @ table
        step = np.linalg.lstsq(products, goal - (1 + others) @ table, 1e-10)[0]
        growth = sample.weight * (table @ step) * (others > 0)
        others = others * np.exp(growth / max(largest := np.abs(growth).max(), 1))
        if largest < 1e-6:
            break
    return WeightedRows(rows, 1 + others)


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
