"""Refuse a history that holds today's own rows, which would count twice.

Equal rows prove nothing: studies can share a design, and counts agree by chance. So a cell is a
set of rows with the same predictors, and each test asks whether the responses in the cells that
both studies have agree more than those of different patients could.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from priorwise.data.history import History, title_of
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows, stacked
from priorwise.errors import PriorwiseError
from priorwise.model.predictors import is_plain
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows

_CHANCE = 1e-5
_SMALLEST_CELL = 8  # rows, among which pairs are split almost independently
_WINDOW = 10  # responses in a row, whose repetition marks a pattern and not chance
_CURE = "so they would count twice. Give History the earlier patients alone."


def refuse_same_source(study: History, data: Any) -> None:
    """Totals are too few for any test, but the very same table or file needs none."""
    paths = all(isinstance(each, str | os.PathLike) for each in (study.data, data))
    if study.data is data or (paths and os.path.realpath(study.data) == os.path.realpath(data)):
        raise PriorwiseError(f"The rows of {title_of(study.label)} are today's own, {_CURE}")


def refuse_overlap(prepared: Prepared) -> None:
    """Where any of the tests finds more agreement than chance allows."""
    for study in prepared.history:
        assert prepared.rows is not None
        both = _Both.of(prepared.rows, study.rows)
        if len(both.cell) and min(both.run(), both.lone_rows(), both.split_pairs()) < _CHANCE:
            raise PriorwiseError(
                f"Today's own rows are in {title_of(study.given.label)} too, far more than chance "
                f"would explain, {_CURE}"
            )


class _Both(NamedTuple):
    """The rows of the cells that both studies have. Each test gives the chance of what it finds."""

    columns: Floats
    earlier: Booleans
    cell: Integers
    outcome: Integers  # rises with the response
    tallied: bool  # so that no row repeats within a study

    @classmethod
    def of(cls, today: Rows, then: Rows) -> _Both:
        rows = stacked([today, then])
        earlier = np.arange(len(rows.size)) >= len(today.size)
        columns = np.column_stack([rows.matrix[:, is_plain(rows)], rows.offset, rows.size])
        cell = distinct_rows(columns)[1]
        shared = np.isin(cell, cell[earlier]) & np.isin(cell, cell[~earlier])
        outcome = distinct_rows(np.column_stack([rows.response, rows.frequency])[shared])[1]
        tallied = bool((rows.frequency != 1).any())
        return cls(columns[shared], earlier[shared], cell[shared], outcome, tallied)

    @property
    def kind(self) -> Integers:
        """The same for equal rows."""
        return self.cell * len(self.cell) + self.outcome

    def run(self) -> float:
        """One study's rows stand in the other's, in the same order, as in a pooled table."""
        short, long = sorted((self.earlier, ~self.earlier), key=np.count_nonzero)
        if self.kind[short].tobytes() not in self.kind[long].tobytes():
            return 1.0
        return float(long.sum() - short.sum() + 1) * self._repeated(short)

    def lone_rows(self) -> float:
        """Wherever each study has one row in a cell, as measured predictors give, they agree."""
        lone = np.bincount(self.cell)[self.cell] == 2
        if not lone.any() or 2 * len(np.unique(self.kind[lone])) > lone.sum():
            return 1.0
        return self._repeated(lone & self.earlier)

    def split_pairs(self) -> float:
        """Of two equal rows in a cell, one is in each study more often than a shuffle gives."""
        _, first, kind, copies = np.unique(self.kind, True, True, True)
        size, old = (np.bincount(self.cell, w)[self.cell[first]] for w in (None, self.earlier))
        pairs = (copies == 2) & (size >= _SMALLEST_CELL)
        if self.tallied or not pairs.any():
            return 1.0
        split = np.count_nonzero(np.bincount(kind, self.earlier)[pairs] == 1)
        chance = np.mean((2 * old * (size - old) / (size * (size - 1)))[pairs])
        return float(special.bdtrc(split - 1, np.count_nonzero(pairs), chance))

    def _repeated(self, chosen: Booleans) -> float:
        """A bound on the chance that other patients would have just these rows' responses.

        In the order of their fitted values, neighbours' responses have about the same law. So
        where the response falls, another two would repeat both values with a chance under 1/4.
        """
        columns, outcome = self.columns[chosen], self.outcome[chosen]
        columns = columns - columns.mean(axis=0)
        columns /= np.fmax(np.linalg.norm(columns, axis=0), 1e-300)
        fitted = columns @ np.linalg.lstsq(columns, outcome - outcome.mean())[0]
        ordered = outcome[np.lexsort((self.cell[chosen], fitted.round(6)))]
        windows = sliding_window_view(np.pad(ordered, (_WINDOW - 1, 0)), _WINDOW)
        return 0.25 ** len(distinct_rows(windows[windows[:, -1] < windows[:, -2]])[0])
