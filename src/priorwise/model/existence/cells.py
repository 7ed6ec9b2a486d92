"""Sets of rows that a formula for sigma can give a sigma of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.existence.span import Span
from priorwise.numerics.arrays import Integers, distinct_rows

_FEW_VALUES = 30  # of a number such as a dose, between which a curve could pick out any one


def cells(terms: Iterable[Sequence[int]], rows: Rows) -> Iterator[Integers]:
    """The rows that share a value of a term, of all terms that have few values, or a group.

    Of a term's many values only the two ends count, since a slope can single out no others.
    """
    few = []
    for table in (rows.matrix[:, list(columns)] for columns in terms):
        level = distinct_rows(table)[1]
        if level.max() > max(table.shape[1], _FEW_VALUES):
            yield from (np.flatnonzero(level == end) for end in (0, level.max()))
        elif level.any():
            few.append(level)
    crossed = [distinct_rows(np.column_stack(few))[1]] if len(few) > 1 else []
    for level in (*few, *crossed, *(group.level for group in rows.groups)):
        order = np.argsort(level, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(level[order])) + 1)


def exact_surplus(rows: Rows) -> float | None:
    """If the formula can fit these rows exactly, how many there are beyond those that fix it."""
    own = [group.value for group in rows.groups if not np.ptp(group.level)]
    table = np.column_stack([rows.matrix, *own, rows.response - rows.offset])
    factor = np.asarray(np.linalg.qr(table, "r"))
    span = Span(factor[:, :-1], False)
    return None if span.solve(factor[:, -1]) is None else float(rows.frequency.sum() - span.rank)
