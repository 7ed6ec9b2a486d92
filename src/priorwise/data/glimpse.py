"""Some rows from all over a table or a stream, which show where the variables' values lie."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from priorwise.data.columns import Labels
from priorwise.data.table import Table
from priorwise.numerics.arrays import Floats, Integers

GLIMPSE_ROWS = 1000
_GOLDEN = (5**0.5 - 1) / 2


def spread(count: int, most: int) -> Integers:
    """All the places below `count`, or some that the golden ratio spreads, which no cycle fits."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * _GOLDEN % 1 * count).astype(np.int64)


def glimpse(table: Table, rows: int = GLIMPSE_ROWS) -> Table:
    """A copy of this many rows at most, and of fewer if the table is wide."""
    return table[spread(len(table), _most(table, rows))]


def _most(table: Table, rows: int = GLIMPSE_ROWS) -> int:
    return max(min(rows, 200 * GLIMPSE_ROWS // max(len(table.columns), 1)), 30)


@dataclass(frozen=True, eq=False)
class Glimpse:
    """A bottom-k sample: those of a stream's parts add up to one with every part's fair share."""

    table: Table
    keys: Floats  # as of independent uniform draws for all the rows, of which the least are kept

    @classmethod
    def of(cls, part: Table) -> Glimpse:
        table = glimpse(part)
        if len(table) == len(part):  # so that any first few are spread too
            table = table[np.argsort(np.arange(len(table)) * _GOLDEN % 1)]
        # Parts of one length would tie, and a Dask partition does not know its place.
        cells = (c.codes if isinstance(c, Labels) else c for c in table.columns.values())
        shift = zlib.crc32(b"".join(each.tobytes() for each in cells)) / 2**32
        return cls(table, (np.arange(len(table)) + shift) / len(part))

    def __add__(self, other: Glimpse) -> Glimpse:
        table, keys = Table.joined([self.table, other.table]), np.append(self.keys, other.keys)
        kept = np.argsort(keys, stable=True)[: _most(table)]
        return Glimpse(table[kept], keys[kept])
