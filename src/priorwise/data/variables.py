"""The fitted rows' variables, kept so that any of them can be set to another value later."""

from __future__ import annotations

import numpy as np

from priorwise.data.columns import Column, Labels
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
    """A copy of the variables that the matrix does not hold. Most fits have few, or none."""
    plain, kept = plain_columns(design), dict[str, Column]()
    for name in design.variables:
        column = table.columns[name]
        if isinstance(column, Labels):  # whose codes are never the user's memory
            kept[name] = column
        elif name not in plain or column.dtype.kind in "mM":
            kept[name] = column.copy()
    return Table(kept, table.position)


def with_matrix(design: Design, rows: Rows, kept: Table | None) -> Table:
    """All the variables again."""
    plain = {name: rows.matrix[:, at] for name, at in plain_columns(design).items()}
    return Table({**plain, **(kept.columns if kept else {})}, rows.position)


def without_dates(kept: Table) -> Table:
    """What a saved file can hold."""
    dates = {
        n for n, c in kept.columns.items() if isinstance(c, np.ndarray) and c.dtype.kind in "mM"
    }
    return Table({n: c for n, c in kept.columns.items() if n not in dates}, kept.position)
