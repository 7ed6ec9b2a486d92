"""The columns that a formula uses, taken from any kind of frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Column, Labels, as_column, cell, concatenated, numbers_in, shown
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Floats, Integers

WIDE = 200  # past this many columns, one pandas call for each would outweigh the fit


@dataclass(frozen=True, eq=False)
class Table:
    columns: Mapping[str, Column]
    position: Integers  # each row's place in the user's data

    @classmethod
    def joined(cls, parts: Sequence[Table]) -> Table:
        """One after another."""
        names = parts[0].columns
        columns = {name: concatenated([part.columns[name] for part in parts]) for name in names}
        return cls(columns, np.concatenate([part.position for part in parts]))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Any) -> Table:
        return Table({name: c[rows] for name, c in self.columns.items()}, self.position[rows])

    def after(self, rows: int) -> Table:
        """With so many more rows before it in the user's data."""
        return Table(self.columns, self.position + rows)

    def numbers(self, name: str, computed: Column | None = None) -> Floats:
        """A column as 64-bit floats. Dates are days since 1970-01-01, and durations are days."""
        column = self.columns[name] if computed is None else computed
        if isinstance(column, Labels):
            if None in (found := numbers_in(column)):
                why = "where a number is needed. Correct it, or leave it empty if it is missing."
                self.refuse(name, column, column.holds(number is None for number in found), why)
            return np.array([*found, np.nan], dtype=np.float64)[column.codes]
        if column.dtype.kind == "M":
            column = column - np.datetime64("1970-01-01")
        if column.dtype.kind == "m":
            return column / np.timedelta64(1, "D")
        return column.astype(np.float64, copy=False)

    def refuse(self, name: str, column: Column, wrong: Booleans, why: str) -> None:
        """Name the column's first wrong row, if it has one."""
        if wrong.any():
            row = wrong.argmax()
            if isinstance(column, Labels):
                what = f"holds {shown(column.values[column.codes[row]])}"
            else:
                what = f"is {column[row]:g}"
            raise PriorwiseError(f"{cell(name, self.position[row])} {what}, {why}")


def as_table(frame: pd.DataFrame, names: Sequence[str], start: int = 0) -> Table:
    """Take the named columns, which the frame is known to have."""
    labels = frame.columns.tolist()
    place = {str(label): at for at, label in enumerate(labels)}
    uses = Counter(map(str, labels))
    if twice := [name for name in names if uses[name] > 1]:
        raise PriorwiseError(f"More than one column is named `{twice[0]}`. Rename all but one.")
    columns: dict[str, Column] = {}
    if len(names) > WIDE:
        dtypes = frame.dtypes.tolist()
        for dtype in (np.dtype(np.float64), np.dtype(np.int64)):
            alike = [name for name in names if dtypes[place[name]] == dtype]
            block = frame.take([place[name] for name in alike], axis=1).to_numpy(dtype)
            columns.update(zip(alike, np.ascontiguousarray(block.T), strict=True))
    for name in names:
        if name not in columns:
            try:
                columns[name] = as_column(frame[labels[place[name]]])
            except (TypeError, ValueError, AttributeError) as error:
                raise PriorwiseError(
                    f"Column `{name}` must hold one number, label or date in each row ({error})."
                ) from error
    return Table(columns, np.arange(start, start + len(frame)))
