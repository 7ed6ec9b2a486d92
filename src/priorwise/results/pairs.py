"""The rows of two tables, paired for a comparison."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import counts_in
from priorwise.data.formula.expressions import Node, column_node
from priorwise.data.opening import load_columns, open_source
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.selection import select
from priorwise.data.table import as_table
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.results.intervals import describe_draws
from priorwise.results.new_groups import with_new_groups
from priorwise.results.predictor import PredictorDraws, distinct
from priorwise.results.result import Result
from priorwise.results.sampled_rows import average_draws
from priorwise.results.splits import Split

KINDS = ("difference", "ratio")

Values = Callable[[PredictorDraws], Callable[[Rows, Any], Floats]]  # draws for a part of some rows


@dataclass(frozen=True, eq=False)
class Pairs:
    """`index` and `extrapolated` have an entry for each pair, or for each average of them."""

    result: Result  # which, for an average, has an effect for each new group
    rows: Rows  # of the complete pairs
    base: Rows
    complete: Booleans
    index: pd.Index
    extrapolated: Booleans
    shares: Floats  # (2, complete pairs), for an average
    split: Split | None = None  # of the complete pairs, likewise

    def averaged(self, values: Values, each: int, kind: str | None, prob: float) -> Floats:
        """`compared` for the sides' averages of `each` value, in each part.

        With no `kind` it describes the first side's.
        """
        assert self.split is not None
        sides = (self.rows, self.base) if kind else (self.rows,)
        kinds = [self.split.codes, *(distinct(side)[1] for side in sides)]
        first, place = distinct_rows(np.column_stack(kinds))
        shares = np.array([np.bincount(place, own) for own in self.shares[: len(sides)]])
        relative, rows = shares / shares.sum(axis=0).clip(1e-300), [s.take(first) for s in sides]
        values_for = cache(values)

        def terms(predictor: PredictorDraws, at: Integers) -> Floats:
            found = [
                values_for(predictor)(side, at).reshape(len(at), each, -1) * own[at, None, None]
                for side, own in zip(rows, relative, strict=True)
            ]
            if kind is None:
                return found[0]
            difference = found[0] - found[1]
            return np.stack([*found, difference], axis=2) if kind == "ratio" else difference

        split, lines = Split(kinds[0][first], self.split.index), 3 if kind == "ratio" else 1
        draws = average_draws(self.result, split, shares.sum(axis=0), terms, each * lines)
        if kind != "ratio":
            return compared(draws, np.zeros(1), "difference", prob)[:, : None if kind else -1]
        table = compared(draws[::3], draws[1::3], "ratio", prob)
        table[:, -1] = (draws[2::3] > 0).mean(axis=1)  # which is exactly zero for equal sides
        return table


def pair_up(
    result: Result, data: Any, baseline: Any, average: bool, by: Sequence[str] = ()
) -> Pairs:
    """Rows are paired in order, and a single row with all the others."""
    design = result.design
    one, other = (design.encode(table) for table in (data, baseline))
    lengths = len(one.complete), len(other.complete)
    if lengths[0] != lengths[1] and 1 not in lengths:
        raise PriorwiseError(
            f"data has {lengths[0]:,} rows and baseline has {lengths[1]:,}. They are compared row "
            "by row, so give both the same number, or give one of them a single row."
        )
    complete = one.complete & other.complete
    rows, base = (_paired(side.rows, side.complete, complete) for side in (one, other))
    outside = one.extrapolated | other.extrapolated
    if average or by:
        result, rows = with_new_groups(result, rows, data)
        result, base = with_new_groups(result, base, baseline)
        counts = _observations(design, (data, baseline), complete)
        split = Split.whole(len(rows.size), "average")
        if by:
            tables = [
                t for t, n in zip((data, baseline), lengths, strict=True) if n == len(complete)
            ]
            split = Split.by(_labels(tables, list(by))[complete], counts.sum(axis=0) > 0)
        shares, outside = np.array([*map(split.shares, counts)]), split.holds(outside[complete])
        if np.isnan(shares).any():
            raise PriorwiseError("A value of by= has weight in one table only. Drop its rows.")
        return Pairs(result, rows, base, complete, split.index, outside, shares, split)
    rows, base = _number_new_groups(design, (data, baseline), rows, base)
    index = one.index if lengths[0] == len(complete) else other.index
    return Pairs(result, rows, base, complete, index, outside, np.zeros((2, 0)))


def _paired(rows: Rows, own: Booleans, both: Booleans) -> Rows:
    """One side's row for each complete pair."""
    return rows.take(np.broadcast_to(np.cumsum(own) - 1, both.shape)[both])


def _labels(tables: list[Any], by: list[str]) -> pd.DataFrame:
    """The columns to split by, from the first table that has them."""
    having = (table for table in tables if set(by) <= set(open_source(table, header=by).columns))
    return load_columns(next(having, tables[0]), by)


def observations_in(design: Design, tables: tuple[Any, Any], rows: int) -> Floats:
    """(2, rows): each one's trials times its frequency, or NaN where either is missing.

    A table that lacks one of those columns takes its partner's.
    """
    counts, weights = np.ones((2, rows)), design.recipe.weights
    frequency = column_node(weights.freq_weights) if weights.freq_weights else None
    for node in filter(None, (weights.size if weights.trials else None, frequency)):
        found = [_counts(design, table, node) for table in tables]
        for side, own, other in zip(counts, found, found[::-1], strict=True):
            if (given := other if own is None else own) is not None:
                side *= given
    return counts


def _observations(design: Design, tables: tuple[Any, Any], complete: Booleans) -> Floats:
    """(2, complete pairs)."""
    counts = observations_in(design, tables, len(complete))[:, complete]
    counts[:, np.isnan(counts).any(axis=0)] = 0  # a missing frequency leaves its pair out
    if not counts.sum(axis=1).all():
        raise PriorwiseError(
            "No pair of rows is complete and has any weight, so there is nothing to average."
        )
    return counts


def _counts(design: Design, data: Any, node: Node) -> Floats | None:
    """A column of trials or frequencies, with NaN for a gap; None if the table has none."""
    source = open_source(data, header=list(design.variables))
    if not set(names := list(dict.fromkeys(node.variables()))) <= set(source.columns):
        return None
    frame = source.load(names or source.columns[:1])
    table, counts = select(as_table(frame, names), (), names)[0], np.full(len(frame), np.nan)
    counts[table.position] = counts_in(table, node)
    return counts


def _number_new_groups(
    design: Design, tables: tuple[Any, Any], rows: Rows, base: Rows
) -> tuple[Rows, Rows]:
    """Give a pair's unseen groups one number if they are the same group, and otherwise two."""
    if not any((group.level < 0).any() for group in (*rows.all_groups, *base.all_groups)):
        return rows, base
    names = list(design.variables)
    frames = [open_source(table, header=names).load(names) for table in tables]
    both = design.encode(pd.concat(frames, ignore_index=True), steady=True).rows
    first = np.searchsorted(both.position, rows.position)
    second = np.searchsorted(both.position, base.position + len(frames[0]))
    own, others = [], []
    for group, mine, theirs in zip(both.all_groups, rows.all_groups, base.all_groups, strict=True):
        level, other = group.level[first], group.level[second]
        own.append(GroupRows(np.maximum(level, -1), mine.value))
        new = np.where(other == level, -1, -2)
        others.append(GroupRows(np.maximum(other, 0) + new * (other < 0), theirs.value))
    return rows.with_groups(own), base.with_groups(others)


def compared(mean: Floats, baseline: Floats, kind: str, prob: float) -> Floats:
    """For each row of draws: `describe_draws` of the comparison, and P(mean > baseline)."""
    greater = (mean > baseline).mean(1)
    if kind == "difference":
        return np.column_stack([describe_draws(mean - baseline, prob), greater])
    table = describe_draws(mean / np.where(baseline == 0, np.nan, baseline), prob)
    table[(baseline.min(1) <= 0) & (baseline.max(1) >= 0), :2] = np.nan  # it has no moments
    return np.column_stack([table, greater])
