"""Which rows are separated, in words. Each description is checked against the rows themselves."""

from __future__ import annotations

import numpy as np

from priorwise.families.roles import Role
from priorwise.model.existence.span import listed
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats, Integers

_MOST_CONDITIONS = 4  # that a sentence can hold


def separated_rows(model: Model, role: Role, columns: Integers, places: Integers) -> str:
    """A clause on the rows at `places`, which a direction in these columns separates."""
    rows = model.rows
    assert rows is not None
    used, names = rows.frequency * rows.size > 0, listed([model.names[at] for at in columns])
    own = np.isin(np.flatnonzero(used), places)
    if np.ptp(model.family.open_side(rows.response, rows.size)[places]):
        where = "every row" if own.all() else "some or all rows"
        return f"the outcome is predicted perfectly by {names} in {where}"
    table = rows.matrix[np.ix_(used, columns)]
    if (own == table.any(axis=1)).all():
        return f"rows picked out by {names} {role.separated}"
    if model.intercept and (own != table.any(axis=1)).all():
        return f"the reference rows, with {names} at zero, {role.separated}"
    if model.intercept and (cell := _cell(table, own)):
        terms = (f"{model.names[columns[at]]!r} at {table[own.argmax(), at]:.10g}" for at in cell)
        return f"the rows with {' and '.join(terms)} {role.separated}"
    return f"some rows, set apart from the rest by {names}, {role.separated}"


def _cell(table: Floats, own: Booleans) -> list[int]:
    """A few columns whose values tell just these rows, or none."""
    alike = table == table[own.argmax()]
    usable, left, cell = np.flatnonzero(alike[own].all(axis=0)), ~own, list[int]()
    while left.any() and len(usable) and len(cell) < _MOST_CONDITIONS:
        cell.append(int(usable[alike[np.ix_(left, usable)].sum(axis=0).argmin()]))
        left = left & alike[:, cell[-1]]
    return [] if left.any() else sorted(cell)
