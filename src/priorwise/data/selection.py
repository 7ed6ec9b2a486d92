"""Which rows take part: one mask over the columns used, before anything is learned."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from priorwise.data import limits
from priorwise.data.columns import (
    Column,
    Labels,
    as_labels,
    cell,
    gaps,
    is_text,
    listing,
    numbers_in,
)
from priorwise.data.formula.expressions import Node, column_node, parse_expression
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError, warn
from priorwise.numerics.arrays import Floats

ROUNDING = 2.5e-7  # relative: what two steps in 32-bit floats may leave
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Weights:
    """The names of the columns of binomial totals and of weights."""

    trials: str | None = None
    freq_weights: str | None = None
    var_weights: str | None = None
    computed: bool = False  # whether `trials` is arithmetic on columns, and not the name of one

    def __post_init__(self) -> None:
        for option in ("trials", "freq_weights", "var_weights"):
            if not isinstance(getattr(self, option), str | None):
                raise PriorwiseError(
                    f"{option}= takes a column's name. Add the values as a column."
                )
        if self.trials and self.var_weights:
            raise PriorwiseError("Give trials or var_weights, not both.")

    def among(self, columns: Collection[str]) -> Weights:
        """For data with these columns. What reads neither way is a name that the data lack."""
        if self.trials and self.trials not in map(str, columns):
            with suppress(PriorwiseError):
                node = parse_expression(self.trials)
                used = set(node.variables())
                if node.is_arithmetic and (not used or used.intersection(map(str, columns))):
                    return replace(self, computed=True)
        return self

    @property
    def size(self) -> Node | None:
        """Each row's trials or variance weight."""
        if not (text := self.trials or self.var_weights):
            return None
        return parse_expression(text) if self.computed else column_node(text)

    @property
    def size_columns(self) -> list[str]:
        return list(dict.fromkeys(self.size.variables())) if self.size else []

    @property
    def weighting(self) -> list[str]:
        """The columns in which a zero takes a row out of the fit."""
        return [name for name in (self.freq_weights, self.var_weights) if name]

    @property
    def names(self) -> list[str]:
        trials = self.size_columns if self.computed else [self.trials]
        named = (*trials, self.freq_weights, self.var_weights)
        return [name for name in named if name is not None]


class RowCounts(NamedTuple):
    used: int
    incomplete: int
    weightless: int
    missing: Counter[str]  # by column
    unexposed: int = 0

    @property
    def total(self) -> int:
        return self.used + self.incomplete + self.weightless + self.unexposed

    @property
    def _columns(self) -> str:
        return listing(f"{name}: {count:,}" for name, count in self.missing.most_common())

    def require_rows(self) -> None:
        if not self.used and self.unexposed:
            raise PriorwiseError("No complete row has any exposure: every offset is -inf.")
        if not self.used and self.incomplete:
            raise PriorwiseError(
                f"No row is complete (missing in {self._columns}). Fill those columns in, or take "
                "them out of the formula."
            )
        if not self.used:
            cause = "Every weight is zero." if self.weightless else "The data have no rows."
            raise PriorwiseError(cause)

    def report(self) -> Iterator[str]:
        """Warn of incomplete rows, and give a note on the others that are left out."""
        rows = f"of {self.total:,} rows"
        if self.incomplete:
            warn(f"Dropped {self.incomplete:,} {rows} with missing values ({self._columns}).")
        if self.weightless:
            yield f"Left out {self.weightless:,} {rows} with zero weight."
        if self.unexposed:
            yield f"Left out {self.unexposed:,} {rows} with zero exposure and a response of zero."


def select(
    table: Table,
    weights: Iterable[str],
    numeric: Collection[str],
    refuse: bool = False,
    keys: Collection[str] = (),
    ends: Sequence[Collection[str]] = (),
) -> tuple[Table, RowCounts]:
    """The rows with no missing value and no zero weight.

    `numeric` columns may come as text. Those among `keys` may also hold words.
    A gap in the columns of one of an interval's `ends` is missing only if the other has one too.
    """
    table = with_numbers(table, numeric, keys)
    weighted = np.ones(len(table), dtype=bool)
    for name in weights:
        weighted &= table.numbers(name) != 0
    usable, by_column = weighted.copy(), Counter[str]()
    unbounded = weighted.copy()
    for end in filter(None, ends):
        unbounded &= np.any([gaps(table.columns[name]) for name in end], axis=0)
    for name, column in table.columns.items():
        counted = unbounded if any(name in end for end in ends) else weighted
        if count := int(np.count_nonzero(missing := gaps(column) & counted)):
            if refuse:
                raise PriorwiseError(
                    f"{cell(name, table.position[missing.argmax()])} is missing. Fill it in, or "
                    'use missing="drop" to leave such rows out.'
                )
            usable &= ~missing
            by_column[name] = count
    used, weightless = int(usable.sum()), int((~weighted).sum())
    counts = RowCounts(used, len(table) - used - weightless, weightless, by_column)
    return table if usable.all() else table[np.flatnonzero(usable)], counts


def with_numbers(table: Table, numeric: Collection[str], keys: Collection[str] = ()) -> Table:
    """The table with its `numeric` columns read, where they came as text."""
    spelled = (name for name, c in table.columns.items() if name in numeric and is_text(c))
    parsed = {name: _parse(table, name, name in keys) for name in spelled}
    return Table({**table.columns, **parsed}, table.position)


def _parse(table: Table, name: str, key: bool) -> Column:
    """Text as the numbers that it spells, or as ISO dates."""
    column = as_labels(table.columns[name])
    if column.values and all(_ISO_DATE.match(str(value)) for value in column.values):
        dates = pd.to_datetime([*column.values, None], format="ISO8601", errors="coerce", utc=True)
        if dates[:-1].notna().all():
            return dates.tz_convert(None).to_numpy()[column.codes]
    if key and None in (found := numbers_in(column)):
        labels = [v.removesuffix(" 00:00:00") if isinstance(v, str) else v for v in column.values]
        blank = column.holds(number != number for number in found)
        return Labels(np.where(blank, -1, column.codes), labels)
    return table.numbers(name)


def as_counts(values: Floats) -> Floats:
    """The values, with those made whole that miss it by a rounding error, as rate × total does."""
    whole = np.round(values) + 0.0  # never -0
    slack = np.minimum(ROUNDING * np.maximum(np.abs(whole), 1), 0.25)
    return np.where(np.isclose(values, whole, rtol=0, atol=slack), whole, values)


def weights_in(table: Table, name: str | None, computed: Column | None = None) -> Floats:
    """A copy of a column of weights or totals; ones if the table has no such column."""
    if name is None or (computed is None and name not in table.columns):
        return np.ones(len(table))
    values = table.numbers(name, computed)
    why = f"but weights and totals must be finite, not negative, and at most {limits.MAGNITUDE:g}."
    table.refuse(name, values, ~((values >= 0) & (values <= limits.MAGNITUDE)), why)
    return values.copy()
