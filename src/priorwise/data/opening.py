"""Where rows come from: frames in memory, files, and Dask frames."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import listing, respelled, with_long_integers
from priorwise.data.files.formats import open_file
from priorwise.data.files.parquet import from_arrow
from priorwise.data.source import FrameSource, Source
from priorwise.data.table import Table, as_table
from priorwise.errors import PriorwiseError


def open_source(data: Any, sheet: str | int | None = None, header: Collection[str] = ()) -> Source:
    """`header` holds words that may be column names; they find the header, in any case."""
    if isinstance(data, str | os.PathLike):
        return open_file(data, sheet, header)
    if sheet is not None:
        raise PriorwiseError("sheet= applies only when the data are the path of an Excel file.")
    if isinstance(data, pd.DataFrame):
        return FrameSource(data, header)
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return DaskSource(data, header)
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping | pd.Series):
        return FrameSource(_from_mapping(dict(data)), header)
    return OtherFrameSource(data, header)


def load_columns(data: Any, names: Sequence[str], sheet: str | int | None = None) -> pd.DataFrame:
    """These columns and no others, under their names as text."""
    source = open_source(data, sheet, names)
    check_columns(names, source.columns)
    frame = source.load(names or source.columns[:1]).rename(columns=str)
    if twice := [name for name in names if list(frame.columns).count(name) > 1]:
        raise PriorwiseError(f"More than one column is named `{twice[0]}`. Rename all but one.")
    return frame[list(names)]


def _from_mapping(columns: dict[Any, Any]) -> pd.DataFrame:
    """Columns line up by position, whatever their index; a single value is repeated."""
    single = all(map(pd.api.types.is_scalar, columns.values()))
    try:
        for name, column in columns.items():
            if isinstance(column, list) and any(cell is None for cell in column):
                column = with_long_integers(pd.Series(column), column.copy)
            columns[name] = getattr(column, "array", column)
        return pd.DataFrame(columns, index=[0] if single else None, copy=False)
    except (TypeError, ValueError) as error:
        raise PriorwiseError(f"The columns must be flat and equally long: {error}.") from error


class OtherFrameSource(Source):
    """polars, Arrow and whatever else narwhals knows."""

    def __init__(self, data: Any, words: Collection[str]) -> None:
        import narwhals

        self.frame = narwhals.from_native(data, pass_through=True)
        if not isinstance(self.frame, narwhals.DataFrame | narwhals.LazyFrame):
            raise PriorwiseError(
                f"The data must be a data frame, a dict of columns or a file's path, not a "
                f"{type(data).__name__}."
            )
        if spellings := respelled(self.frame.collect_schema().names(), words):
            self.frame = self.frame.rename(spellings)
        self.columns = self.frame.collect_schema().names()

    def parts(self, names: Sequence[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        frame = self.frame.select(list(names) or self.columns[:1]).lazy().collect()
        if frame.implementation.is_pyarrow():
            yield from_arrow(frame.to_native())
        else:
            yield pd.DataFrame({s.name: _cells(s) for s in frame.iter_columns()}, copy=False)


def _cells(series: Any) -> Any:
    if (categories := getattr(series.dtype, "categories", None)) is not None:  # of an Enum
        return pd.Categorical(series.to_list(), categories, ordered=True)
    if zone := getattr(series.dtype, "time_zone", None):
        return pd.to_datetime(series.to_numpy(), utc=True).tz_convert(zone)
    if series.dtype.is_integer() and series.null_count():
        return with_long_integers(pd.Series(series.to_numpy()), series.to_list)
    return series.to_numpy()


class DaskSource(FrameSource):
    """Partitions are worked on where they lie, and their results come back in a fixed order."""

    def _select(self, names: Sequence[str]) -> Any:
        return self.frame[[label for label in self.frame.columns if str(label) in names]]

    def load(self, names: Sequence[str]) -> pd.DataFrame:
        return self._select(names).compute()

    def is_large(self, names: Sequence[str]) -> bool:
        return True

    def sample(self, names: Sequence[str]) -> pd.DataFrame:
        return self._select(names).partitions[0].map_partitions(pd.DataFrame.head, 10_000).compute()

    def map(self, function: Callable[[Table], Any], names: Sequence[str]) -> Iterable[Any]:
        import dask

        return dask.compute(*self.tasks(function, names))

    def tasks(self, function: Callable[[Table], Any], names: Sequence[str]) -> list[Any]:
        """The function on each partition, delayed."""
        import dask

        # The function rides in a closure, so that Dask does not look for collections inside it.
        def work(frame: pd.DataFrame, number: int) -> Any:
            try:
                return function(as_table(frame, names))
            except PriorwiseError as error:
                raise PriorwiseError(f"In partition {number}: {error}") from None

        task = dask.delayed(work, pure=False)
        parts = self._select(names).to_delayed()
        return [task(part, number) for number, part in enumerate(parts)]


def check_columns(names: Iterable[str], columns: Sequence[str]) -> None:
    present = set(columns)
    for name in names:
        if name not in present:
            alike = [column for column in columns if column.strip().lower() == name.lower()]
            alike = alike or difflib.get_close_matches(name[:100], columns[:5000], n=1)
            guess = f" Did you mean `{alike[0]}`?" if alike else ""
            raise PriorwiseError(
                f"The data have no column `{name}`.{guess} They have: {listing(columns, 30)}."
            )


def quoting_advice(formula: str, columns: Sequence[str]) -> str:
    """A sentence on a column that the formula seems to name without the backticks it needs."""
    for name in columns:
        plain = name.replace(".", "_").isidentifier() and name != "in"
        if not plain and name.strip() and name in formula and f"`{name}`" not in formula:
            return f" To use the column {name!r}, write it in backticks: `{name}`."
    return ""
