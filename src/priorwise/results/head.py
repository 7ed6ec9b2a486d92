"""The data's first rows, with the columns that the formula leaves out.

Those columns often say which row follows which, as `state` and `year` do in a panel.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection
from contextlib import suppress

import pandas as pd

from priorwise.data.columns import Column, Labels, as_column
from priorwise.data.design.design import Design
from priorwise.data.opening import OtherFrameSource, open_source
from priorwise.data.rows import Rows
from priorwise.data.source import Source
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result

MOST_ROWS = 20_000  # they fix a correlation to within 0.01, and take a few milliseconds
MOST_COLUMNS = 50  # of the formula's, and of the others
_FEWEST_KEPT = 0.1  # of the rows wanted. With fewer, missing values have emptied the head


def used_columns(design: Design) -> list[str]:
    """The response's, the weights' and the predictors'."""
    recipe = design.recipe
    return [*recipe.formula.response.variables(), *recipe.weights.names, *design.variables]


def head_of(source: Source, loaded: pd.DataFrame, used: list[str], streamed: bool) -> pd.DataFrame:
    """A copy, taken from the frame that was `loaded` if that has the other columns too."""
    known = set(used)
    others = [name for name in source.columns if name not in known][:MOST_COLUMNS]
    wanted = [*used[: None if streamed else MOST_COLUMNS], *others]
    if not set(others) <= set(map(str, loaded.columns)):
        if isinstance(source, OtherFrameSource):  # whose sample is all of it
            source = open_source(source.frame.head(MOST_ROWS).to_native())
        with suppress(PriorwiseError), warnings.catch_warnings(action="ignore"):
            loaded = source.sample(wanted)  # a column that is not used need not be readable
    head = only(loaded.iloc[:MOST_ROWS], set(wanted)).copy()
    head.index = pd.RangeIndex(len(head))
    return head


def only(head: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The columns that have these names."""
    places = [at for at, label in enumerate(head.columns.tolist()) if str(label) in names]
    return head if len(places) == head.shape[1] else head.take(places, axis=1)


def first_rows(result: Result) -> tuple[Rows, Table]:
    """The first rows that were fitted, and the data's columns for them; or else the model's."""
    head, rows = result.prepared.head, result.model.own_rows
    if head is not None:
        if rows is None:
            first = result.design.encode(head, response=True).rows
        else:
            first = rows.take(slice(int(rows.position.searchsorted(len(head)))))
        if rows is None or len(first.size) >= _FEWEST_KEPT * min(len(rows.size), MOST_ROWS):
            columns = {}
            for label, cells in head.items():
                with suppress(TypeError, ValueError, AttributeError):  # its cells may be lists
                    columns[str(label)] = as_column(cells)[first.position]
            return first, Table(columns, first.position)
    first = fitted_rows(result).take(slice(MOST_ROWS))
    return first, Table(model_columns(result.design, first, MOST_COLUMNS), first.position)


def model_columns(design: Design, rows: Rows, most: int | None = None) -> dict[str, Column]:
    """The main formula's columns and groups, by their names."""
    places = range(design.intercept, len(design.names))[:most]
    columns: dict[str, Column] = {design.names[at]: rows.matrix[:, at] for at in places}
    for group, members in zip(design.groups, rows.groups, strict=True):
        columns[group.name.rpartition(" | ")[2]] = Labels(members.level, list(group.levels))
    return columns
