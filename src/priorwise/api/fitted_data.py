"""The data behind a fit: the caller's own while they are unchanged, or else what the fit kept."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import listing
from priorwise.data.opening import load_columns
from priorwise.data.selection import select
from priorwise.data.table import Table, as_table
from priorwise.data.variables import as_frame, with_matrix
from priorwise.errors import PriorwiseError
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result


@dataclass(frozen=True, eq=False)
class Origin:
    """What was given to `fit`. It is never copied, saved or pickled."""

    data: Any
    history: Any
    stamp: tuple[int, int] | None  # a file's size, and when it was written

    @classmethod
    def of(cls, data: Any, history: Any) -> Origin:
        if not isinstance(data, str | os.PathLike):
            return cls(data, history, None)
        path = Path(os.path.expanduser(data)).absolute()  # noqa: PTH111, as in `open_file`
        return cls(path, history, _stamp(path))

    def is_unchanged(self, result: Result) -> bool:
        """Whether it still gives the rows that were fitted. A Dask frame cannot be changed."""
        if isinstance(self.data, Path):
            return self.stamp is not None and self.stamp == _stamp(self.data)
        if result.model.own_rows is None:
            return True
        kept, recipe = _kept(result), result.design.recipe
        names = list(kept.columns)
        with suppress(PriorwiseError):
            now = as_table(load_columns(self.data, names), names)
            now, _ = select(now, recipe.weights.weighting, recipe.numeric, ends=recipe.formula.ends)
            same = (_same(now, kept, name) for name in names)
            return np.array_equal(now.position, kept.position) and all(same)
        return False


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
    kept = _kept(result)
    if origin and not set(names) <= kept.columns.keys() and origin.is_unchanged(result):
        return load_columns(origin.data, names, result.arguments["sheet"]).iloc[kept.position]
    return kept_columns(result, origin, names)[names]


def _kept(result: Result) -> Table:
    rows = fitted_rows(result, " Or name the data, with data=.")
    return with_matrix(result.design, rows, result.prepared.variables)


def _same(one: Table, other: Table, name: str) -> bool:
    if isinstance(other.columns[name], np.ndarray):
        return np.array_equal(one.numbers(name), other.numbers(name), equal_nan=True)
    return as_frame(one, [name]).equals(as_frame(other, [name]))


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return None
