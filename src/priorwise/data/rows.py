"""A table's rows as numbers."""

from __future__ import annotations

from dataclasses import dataclass

from priorwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class GroupRows:
    """One group term, such as `(0 + x | g)`: row i gets value[i] × effect[level[i]]."""

    level: Integers  # in new data, -1, -2, ... number the groups that the fit has not seen
    value: Floats


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows, on the scales on which results are reported."""

    matrix: Floats  # (rows, columns); an intercept, if any, is column 0
    response: Floats  # NaN throughout where it was not asked for
    offset: Floats
    size: Floats  # binomial trials or variance weights, else 1
    frequency: Floats  # the power on each row's likelihood, else 1
    position: Integers  # each row's place in the table that it came from, from 0
    groups: tuple[GroupRows, ...] = ()
