"""The fitted rows' variables, kept so that any of them can be set to another value later."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from priorwise.data.columns import EXACT_INTEGERS, Column, Labels, zones_of
from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.data.table import Table


def plain_columns(design: Design) -> dict[str, int]:
    """The place of each variable that is a column of the matrix, just as it stands."""
    alone = ((at, parts[0].node) for at, parts in enumerate(design.products) if len(parts) == 1)
    return {
        node.value: at
        for at, node in alone
        if node.operation == "column" and node.label not in design.recipe.states
    }


def beside_matrix(design: Design, table: Table) -> Table:
    """A copy of the columns that the matrix does not hold, the response's among them."""
    plain, kept = plain_columns(design), dict[str, Column]()
    for name, column in table.columns.items():
        if isinstance(column, Labels):  # whose codes are never the user's memory
            kept[name] = column
        elif name not in plain or column.dtype.kind in "mM":
            kept[name] = column.copy()
    return Table(kept, table.position)


def with_matrix(design: Design, rows: Rows, kept: Table | None) -> Table:
    """All the variables again."""
    plain = {name: rows.matrix[:, at] for name, at in plain_columns(design).items()}
    return Table({**plain, **(kept.columns if kept else {})}, rows.position)


def as_frame(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Columns that a formula reads as it did those that they came from."""
    cells = {name: _cells(table.columns[name]) for name in names}
    return pd.DataFrame(cells, pd.RangeIndex(len(table)))


def _cells(column: Column) -> object:
    if isinstance(column, Labels):
        if column.declared:
            return pd.Categorical.from_codes(column.codes, list(column.values), column.ordered)
        return np.array([*column.values, None], object)[column.codes]
    if len(zones := zones_of(column)) == 1:
        return pd.to_datetime(column, utc=True).tz_convert(next(iter(zones)))
    small = column.dtype.kind == "f" and (np.abs(column) < EXACT_INTEGERS).all()
    return column.astype(np.int64) if small and not (column % 1).any() else column


def without_dates(kept: Table) -> Table:
    """What a saved file can hold."""
    dates = {
        n for n, c in kept.columns.items() if isinstance(c, np.ndarray) and c.dtype.kind in "mM"
    }
    return Table({n: c for n, c in kept.columns.items() if n not in dates}, kept.position)
