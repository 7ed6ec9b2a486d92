"""Streamed rows that no triangle can stand for: their chunks, and a sample that is held.

A model is built and checked on the sample, which has each rare level and each extreme, and whose
weights give it the count and the column means of all. Inference then makes its passes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from priorwise.data import limits
from priorwise.data.chunks import Chunks, Found, chunk_height
from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.glimpse import Glimpse
from priorwise.data.kept import Kept
from priorwise.data.rows import Rows, stacked
from priorwise.data.sampling import WeightedRows, by_leverage, with_means
from priorwise.data.summaries import Moments
from priorwise.data.table import Table
from priorwise.data.variables import beside_matrix
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.slices import slices

_SAMPLED = 20_000  # rows with equal chances, which fix a default prior's widths to about 1%
_PER_PART = 1 << 20  # numbers for the chunks of one part


@dataclass(frozen=True, eq=False)
class EncodedChunks(Chunks):
    """The kept tables are encoded in each pass, since a factor's columns would fill the disk."""

    kept: Kept
    design: Design
    count: int
    changes: tuple[Callable[[Rows], Rows], ...] = ()  # to each chunk, in turn

    def map(self, function: Callable[[Rows, int], Found]) -> Iterable[Found]:
        work = partial(_on_chunks, self.design, self.changes, function)
        return chain.from_iterable(self.kept.map(work))


def _on_chunks(
    design: Design, changes: tuple[Callable[[Rows], Rows], ...],
    function: Callable[[Rows, int], Found], table: Table, number: int,
) -> list[Found]:  # fmt: skip
    found = []
    for at, part in enumerate(slices(len(table), chunk_height(columns_of(design)))):
        rows = design.rows(Evaluator(table[part], design.recipe.states))
        for change in changes:
            rows = change(rows)
        found.append(function(rows, number * _PER_PART + at))
    return found


def columns_of(design: Design) -> int:
    """In all its formulas."""
    return sum(len(own.names) for own in (design, *design.further.values()))


@dataclass(frozen=True, eq=False)
class Stream:
    chunks: EncodedChunks
    sample: WeightedRows

    def changed(self, change: Callable[[Rows], Rows]) -> Stream:
        """With a function applied to each chunk, and to the sample."""
        chunks = replace(self.chunks, changes=(*self.chunks.changes, change))
        return Stream(chunks, replace(self.sample, rows=change(self.sample.rows)))

    def read(self, reason: str) -> Rows:
        """All the rows, if they fit in memory. `reason` is a sentence on why they are needed."""
        cells = self.chunks.count * columns_of(self.chunks.design)
        cure = f"{reason} Use fewer rows, or merge equal ones with freq_weights."
        limits.enforce(cells, limits.MATRIX_CELLS, "rows × columns in memory", cure)
        return stacked([*self.chunks.map(lambda rows, _: rows)])

    @functools.cached_property
    def held(self) -> tuple[Rows, Table]:
        """All the rows and their other variables, for the answers that need each of them."""
        return self.read("This answer needs every row."), self._variables()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "held"}

    def _variables(self) -> Table:
        """All the rows' columns that the matrix does not hold."""
        design, kept = self.chunks.design, self.chunks.kept
        return Table.joined([*kept.map(lambda table, _: beside_matrix(design, table))])


class Survey(NamedTuple):
    """What the first pass over the encoded rows finds."""

    stream: Stream
    moments: Moments  # of the main formula's columns
    averages: tuple[Floats, ...]  # of each formula's columns and offset, by trials too
    kinds: Rows  # one for each level or kind of censoring, with the frequency of all
    glimpse: Glimpse


def survey(kept: Kept, design: Design, family: Family, count: int) -> Survey:
    chunks = EncodedChunks(kept, design, count)
    work = partial(_survey_chunk, design, family, count)

    def both(table: Table, number: int) -> tuple[list, Glimpse]:
        return _on_chunks(design, (), work, table, number), Glimpse.of(table)

    found, glimpse = [], None
    for own, seen in kept.map(both):
        found += own
        glimpse = seen if glimpse is None else glimpse + seen
    assert glimpse is not None
    samples, moments, totals, kinds = zip(*found, strict=True)
    summed = [functools.reduce(operator.add, each) for each in zip(*moments, strict=True)]
    sums = (np.sum(each, axis=0) for each in zip(*totals, strict=True))
    averages = tuple(each[1:] / each[0] for each in sums)
    sample = with_means(WeightedRows.joined(samples), summed[: 1 if design.levels else None])
    return Survey(Stream(chunks, sample), summed[0], averages, stacked(kinds), glimpse)


def _survey_chunk(
    design: Design, family: Family, count: int, rows: Rows, number: int
) -> tuple[WeightedRows, list[Moments], list[Floats], Rows]:
    formulas = (rows, *rows.further)
    chance = by_leverage(family, count, _SAMPLED, rows)
    chance[_extremes(rows)] = 1
    sample = WeightedRows.drawn(rows, chance, np.random.default_rng([0, number]))
    share = rows.frequency * rows.size if design.recipe.weights.trials else rows.frequency
    totals = [np.hstack([share.sum(), share @ own.matrix, share @ own.offset]) for own in formulas]
    moments = [Moments.of(own.matrix, rows.frequency) for own in formulas]
    return sample, moments, totals, _kinds(rows, bool(design.levels))


def _extremes(rows: Rows) -> Integers:
    """The rows that limits and refusals go by: the least, the greatest and the least positive."""
    response = rows.response.reshape(len(rows.size), -1).T
    values = np.vstack([response, rows.size, rows.frequency, rows.offset])
    values = values[(values != values[:, :1]).any(axis=1) | (np.arange(len(values)) == 0)]
    if rows.censored:  # an event at time zero has the least sum of ends
        values = np.vstack([values, np.abs(response[:2]).sum(axis=0)])
    finite = np.isfinite(values)
    sides = (finite, values), (finite, -values), (values > 0, values)
    return np.hstack([np.where(valid, each, np.inf).argmin(axis=1) for valid, each in sides])


def _kinds(rows: Rows, levelled: bool) -> Rows:
    kind = rows.response if levelled else np.zeros(len(rows.size))
    if rows.censored:
        low, high, entry = rows.response.T[:3]
        kind = np.dot([1, 2, 4, 8], [low == high, np.isinf(low), np.isinf(high), entry > 0])
    totals = np.bincount(kind.astype(np.int64), rows.frequency).astype(float)
    seen = np.flatnonzero(totals)
    return replace(
        rows.take(np.array([np.argmax(kind == k) for k in seen])), frequency=totals[seen]
    )
