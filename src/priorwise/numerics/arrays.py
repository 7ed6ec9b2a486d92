"""Names for the array types in annotations, and the grouping of equal rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]


def distinct_rows(table: np.ndarray) -> tuple[Integers, Integers]:
    """The first row of each kind, and each row's kind. Kinds are numbered in sorted order.

    These are the index and the inverse of `np.unique(table, axis=0)`, found by hashing each column.
    """
    kind, kinds = np.zeros(len(table), np.int64), min(len(table), 1)
    for column in table.T:
        if kinds == len(table):
            break
        own, values = pd.factorize(column, sort=True, use_na_sentinel=False)
        kind, found = pd.factorize(kind * len(values) + own, sort=True)
        kinds = len(found)
    first = np.full(kinds, len(table))
    np.minimum.at(first, kind, np.arange(len(table)))
    return first, kind
