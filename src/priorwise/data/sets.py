"""Rows that belong together: a cluster, a series, or one patient's visits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorwise.numerics.arrays import Integers


@dataclass(frozen=True, eq=False)
class RowSets:
    """Fitted row i is in the set `labels[member[i]]`. Rows of different sets are independent."""

    name: str  # of the column that holds the labels
    labels: tuple[str, ...]
    member: Integers
    joint: bool = True  # whether the model gives a set's rows a joint law, or each only its own

    def same_as(self, other: RowSets) -> bool:
        """Whether both part the rows alike, whatever their labels."""
        codes = (pd.factorize(sets.member)[0] for sets in (self, other))
        return self.joint == other.joint and np.array_equal(*codes)
