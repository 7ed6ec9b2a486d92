"""Rows split by some columns' values, and an average within each part."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.results.predictor import PredictorDraws

MOST_DRAWN = 250_000_000  # numbers in one array of draws: 2 GB


@dataclass(frozen=True, eq=False)
class Split:
    """Each row is in one part, or has the code -1 and counts for nothing."""

    codes: Integers
    index: pd.Index  # of the parts

    @classmethod
    def whole(cls, rows: int, label: str) -> Split:
        return cls(np.zeros(rows, np.int64), pd.Index([label]))

    @classmethod
    def by(cls, columns: pd.DataFrame, counted: Booleans) -> Split:
        """The parts are in order, and a missing value makes one of its own."""
        names, codes = list(columns), np.full(len(counted), -1)
        try:
            parts = (
                columns[counted].reset_index(drop=True).groupby(names, observed=True, dropna=False)
            )
            codes[counted], index = parts.ngroup(), parts.size().index
        except (TypeError, ValueError) as error:
            raise PriorwiseError(f"by= needs columns of labels or numbers ({error}).") from error
        return cls(codes, index)

    def shares(self, weights: Floats) -> Floats:
        """Each row's share of its part's weight."""
        totals = np.bincount(self.codes + 1, weights, len(self.index) + 1)
        totals[0] = np.inf
        with np.errstate(invalid="ignore"):  # NaN in a part that has none
            return weights / totals[self.codes + 1]

    def holds(self, marked: Booleans) -> Booleans:
        """Whether each part has a marked row."""
        return np.bincount(self.codes + 1, marked, len(self.index) + 1)[1:] > 0

    def totals(self, shares: Floats, values: Floats) -> Floats:
        """Σ share × value in each part: (parts, columns), from (rows, columns)."""
        parts = len(self.index) + 1
        sums = [np.bincount(self.codes + 1, shares * column, parts)[1:] for column in values.T]
        return np.array(sums, float).T

    def draws(
        self, predictor: PredictorDraws, shares: Floats, values: Callable[[Any], Floats], each: int
    ) -> Floats:
        """The same for `each` row of draws that `values` gives a row: (parts × each, draws)."""
        check_drawn(len(self.index) * each, predictor.count, "Split by fewer values.")
        totals = np.zeros((len(self.index), each * predictor.count))
        order = np.argsort(self.codes, kind="stable")[np.count_nonzero(self.codes < 0) :]

        def sums(chunk: slice) -> tuple[Integers, Floats]:
            at = order[chunk]
            parts, own = np.unique(self.codes[at], return_inverse=True)
            weights = (own == np.arange(len(parts))[:, None]) * shares[at]
            return parts, weights @ values(at).reshape(len(at), -1)

        for parts, found in predictor.map(sums, len(order)):
            totals[parts] += found
        return totals.reshape(-1, predictor.count)


def names_in(by: Any) -> list[str]:
    """What `by=` takes, as a list."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise PriorwiseError(
            f"by= takes a column's name, or a list of them, not {reprlib.repr(by)}. Add the values "
            "as a column."
        )
    return list(dict.fromkeys(names))


def check_drawn(quantities: int, draws: int, cure: str) -> None:
    """Refuse an array of draws that is too large."""
    if quantities * draws > MOST_DRAWN:
        raise PriorwiseError(
            f"{draws:,} draws of {quantities:,} quantities are more than the {MOST_DRAWN:,} "
            f"numbers that an array of draws may hold. {cure}"
        )


def crossed(index: pd.Index, values: Any, name: str) -> pd.MultiIndex:
    """Each entry of an index, once for each of the values."""
    outer = [index.get_level_values(at).repeat(len(values)) for at in range(index.nlevels)]
    while name in index.names:
        name += "_"
    return pd.MultiIndex.from_arrays([*outer, [*values] * len(index)], names=[*index.names, name])
