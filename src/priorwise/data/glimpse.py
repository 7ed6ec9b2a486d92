"""Some rows from all over a table or a stream, which show where the variables' values lie."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.columns import Labels
from priorwise.data.table import Table
from priorwise.numerics.arrays import Floats, Integers

GLIMPSE_ROWS = 1000
SPREAD_ROWS = 10_000  # for the checks: they fix a spread to within 1%
_PART_ROWS = 2500  # of each part, since Dask returns those of all its partitions at once
_GOLDEN = (5**0.5 - 1) / 2


def spread(count: int, most: int) -> Integers:
    """All the places below `count`, or some that the golden ratio spreads, which no cycle fits."""
    if count <= most:
        return np.arange(count)
    return (_turns(most) * count).astype(np.int64)


def _turns(count: int) -> Floats:
    return np.arange(count, dtype=np.float64) * _GOLDEN % 1


def glimpse(table: Table, rows: int = GLIMPSE_ROWS) -> Table:
    """A copy of this many rows at most, and of fewer if the table is wide."""
    return table[spread(len(table), _most(table, rows))]


def _most(table: Table, rows: int) -> int:
    return max(min(rows, 200 * GLIMPSE_ROWS // max(len(table.columns), 1)), 30)


@dataclass(frozen=True, eq=False)
class Glimpse:
    """A bottom-k sample: those of a stream's parts add up to one with every part's fair share."""

    table: Table
    keys: Floats  # rising, as of independent uniform draws for all the rows
    limit: float  # below which no row's key has been left out

    @classmethod
    def of(cls, part: Table) -> Glimpse:
        count, most = len(part), _most(part, _PART_ROWS)
        few = count < 3 * most  # among which `spread` would take some twice
        table = part[np.argsort(_turns(count))[:most] if few else spread(count, most)]
        # Parts of one length would tie, and a Dask partition does not know its place.
        cells = (c.codes if isinstance(c, Labels) else c for c in table.columns.values())
        shift = zlib.crc32(b"".join(each.tobytes() for each in cells)) / 2**32
        return cls(table, (np.arange(len(table)) + shift) / count, len(table) / count)

    def __add__(self, other: Glimpse) -> Glimpse:
        table, keys = Table.joined([self.table, other.table]), np.append(self.keys, other.keys)
        limit = min(self.limit, other.limit)
        kept = np.argsort(keys, stable=True)[: min(np.sum(keys < limit), _most(table, SPREAD_ROWS))]
        return Glimpse(table[kept], keys[kept], limit)

    def after(self, rows: int) -> Glimpse:
        """For a part that counted from 0, though so many rows precede it."""
        return replace(self, table=self.table.after(rows))

    def few(self) -> Table:
        """As many as `glimpse` gives."""
        return self.table[: _most(self.table, GLIMPSE_ROWS)]

    def in_order(self) -> Table:
        return self.table[np.argsort(self.table.position)]
