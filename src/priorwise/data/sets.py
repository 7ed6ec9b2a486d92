"""Rows that belong together: a cluster, a series, or one patient's visits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorwise.data.columns import Labels, as_labels, clean
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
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


def cluster_column(cluster: object) -> list[str]:
    """What was given as `cluster`, as a list of no name or one."""
    if cluster is not None and not (isinstance(cluster, str) and cluster):
        raise PriorwiseError(
            "cluster= takes one column's name. Add the labels as a column; for clusters within "
            "clusters, name the widest."
        )
    return [] if cluster is None else [cluster]


def without_blanks(table: Table, name: str) -> Table:
    """With a label of nothing but spaces as missing, which would otherwise be one more cluster."""
    if not isinstance(column := table.columns[name], Labels):
        return table
    blank = column.holds(isinstance(value, str) and not clean(value) for value in column.values)
    column = replace(column, codes=np.where(blank, -1, column.codes))
    return Table({**table.columns, name: column}, table.position)


def clusters_in(table: Table, name: str) -> RowSets:
    """Of complete rows, in the order in which they first appear."""
    column = as_labels(table.columns[name])
    member, codes = pd.factorize(column.codes)
    values = (column.values[code] for code in codes.tolist())
    labels = (str(v).removesuffix(".0") if isinstance(v, float) else str(v) for v in values)
    return RowSets(name, tuple(labels), member.astype(np.int64), joint=False)
