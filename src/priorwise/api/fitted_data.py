"""The data behind a fit: the caller's own while they are unchanged, or else what the fit kept."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import listing
from priorwise.data.history import History, studies_in
from priorwise.data.opening import load_columns, open_source
from priorwise.data.table import Table, as_table
from priorwise.data.variables import as_frame
from priorwise.errors import PriorwiseError
from priorwise.results.pointwise import fitted_table, in_memory
from priorwise.results.result import Result

Stamp = tuple[int, int] | None  # a file's size, and when it was written


@dataclass(frozen=True, eq=False)
class Origin:
    """What was given to `fit`. It is never saved or pickled, and only a history is copied."""

    data: Any
    history: tuple[History, ...]
    stamps: Mapping[Path, Stamp]

    @classmethod
    def of(cls, data: Any, history: Any) -> Origin:
        data = _absolute(data)
        studies = tuple(replace(s, data=_absolute(_copy(s.data))) for s in studies_in(history))
        paths = (each for each in (data, *(s.data for s in studies)) if isinstance(each, Path))
        return cls(data, studies, {path: _stamp(path) for path in paths})

    def has_history(self) -> bool:
        """Whether none of the earlier studies' files has changed."""
        return all(self._same_file(s.data) for s in self.history if isinstance(s.data, Path))

    def _same_file(self, path: Path) -> bool:
        return self.stamps[path] is not None and self.stamps[path] == _stamp(path)

    def is_unchanged(self, result: Result) -> bool:
        """Whether it still gives the rows that were fitted. A Dask frame cannot be changed."""
        if isinstance(self.data, Path):
            return self._same_file(self.data)
        if result.model.own_rows is None:
            return True
        kept, recipe = _kept(result), result.design.recipe
        names = list(kept.columns)
        with suppress(PriorwiseError):
            now = as_table(load_columns(self.data, names), names)
            now, _ = recipe.select(now)
            same = (_same(now, kept, name) for name in names)
            return np.array_equal(now.position, kept.position) and all(same)
        return False

    def widens_dot(self, result: Result) -> bool:
        """Whether a dot in the fit's formula would now take in a column that it did not."""
        formula = result.design.recipe.formula
        dots = [own.dot for own in (formula, *formula.further.values()) if own.dot is not None]
        if not dots or isinstance(self.data, Path):
            return False
        known = {*formula.response.variables(), *formula.variables(formula.factors)}.union(*dots)
        known.update(result.design.variables, result.design.recipe.weights.names)
        new = set(open_source(self.data, header=known).columns) - known
        return any(n != result.arguments["cluster"] and not n.startswith("Unnamed: ") for n in new)


def kept_columns(result: Result, origin: Origin | None, names: Sequence[str]) -> pd.DataFrame:
    """All that the fit kept of its rows, among which must be these columns."""
    changed = "the data have changed since the fit" if origin else "the fit has no data beside them"
    if result.model.own_rows is None and origin:
        raise PriorwiseError(f"The rows were streamed, and {changed}. Name them with data=.")
    kept = _kept(result)
    if lost := [name for name in names if name not in kept.columns]:
        raise PriorwiseError(
            f"The column `{lost[0]}` is not among those that the fit kept "
            f"({listing(kept.columns, 30)}), and {changed}. Name the data with data=."
        )
    return as_frame(kept, list(kept.columns))


def fitted_columns(result: Result, origin: Origin | None, names: list[str]) -> pd.DataFrame:
    """These columns, in the fitted rows."""
    kept = _kept(result := in_memory(result))
    if origin and not set(names) <= kept.columns.keys() and origin.is_unchanged(result):
        return load_columns(origin.data, names, result.arguments["sheet"]).iloc[kept.position]
    return kept_columns(result, origin, names)[names]


def _kept(result: Result) -> Table:
    return fitted_table(result, " Or name the data, with data=.")


def _same(one: Table, other: Table, name: str) -> bool:
    if isinstance(other.columns[name], np.ndarray):
        return np.array_equal(one.numbers(name), other.numbers(name), equal_nan=True)
    now, then = (as_frame(table, [name])[name] for table in (one, other))
    orders = [list(getattr(column.dtype, "categories", ())) for column in (now, then)]
    return now.equals(then) and orders[0] == orders[1]  # the first level is the reference


def _absolute(data: Any) -> Any:
    if not isinstance(data, str | os.PathLike):
        return data
    return Path(os.path.expanduser(data)).absolute()  # noqa: PTH111, as in `open_file`


def _copy(data: Any) -> Any:
    """Of the kinds of table that are changed in place."""
    changeable = isinstance(data, pd.DataFrame | pd.Series | dict | list | np.ndarray)
    return copy.deepcopy(data) if changeable else data


def _stamp(path: Path) -> Stamp:
    with suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return None
