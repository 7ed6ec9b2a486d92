"""The columns that a formula uses, taken from any kind of frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Column, as_column, as_numbers
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats, Integers

WIDE = 200  # past this many columns, one pandas call for each would outweigh the fit


@dataclass(frozen=True, eq=False)
class Table:
    columns: Mapping[str, Column]
    position: Integers  # each row's place in the user's data

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Any) -> Table:
        return Table({name: c[rows] for name, c in self.columns.items()}, self.position[rows])

    def numbers(self, name: str) -> Floats:
        return as_numbers(self.columns[name], name, self.position)

    def blocks(self, rows: int) -> Iterator[Table]:
        return (self[start : start + rows] for start in range(0, len(self), rows))


def as_table(frame: pd.DataFrame, names: Sequence[str], start: int = 0) -> Table:
    """Take the named columns, which the frame is known to have."""
    labels = frame.columns.tolist()
    place = {str(label): at for at, label in enumerate(labels)}
    if len(place) < len(labels):
        _refuse_repeats(labels, names)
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


def _refuse_repeats(labels: list[Any], names: Sequence[str]) -> None:
    spelled = pd.Index([str(label) for label in labels])
    for name in spelled[spelled.duplicated()].intersection(names):
        raise PriorwiseError(f"More than one column is named `{name}`. Rename all but one.")
