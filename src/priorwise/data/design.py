"""What a formula learned from its data: enough to encode any new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.numerics.arrays import Booleans


@dataclass(frozen=True)
class Smooth:
    name: str
    columns: tuple[int, ...]


@dataclass(frozen=True)
class GroupTerm:
    name: str
    levels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Encoded:
    rows: Rows
    complete: Booleans
    extrapolated: Booleans
    index: pd.Index


@dataclass(frozen=True, eq=False)
class Design:
    formula: str
    response: str
    names: tuple[str, ...]
    intercept: bool
    terms: Mapping[str, tuple[int, ...]]
    term_factors: Mapping[str, frozenset[str]]
    references: Mapping[str, str]
    event: str | None
    variables: tuple[str, ...]
    smooths: tuple[Smooth, ...]
    groups: tuple[GroupTerm, ...]
    spec: Any

    def encode(self, data: Any, *, response: bool = False) -> Encoded:
        frame = pd.DataFrame(data)
        complete = frame[list(self.variables)].notna().all(axis=1).to_numpy()
        kept = frame[complete]
        matrix = np.asfortranarray(self.spec.rhs.get_model_matrix(kept), dtype=float)
        ones = np.ones(len(matrix))
        y = ones * np.nan
        if response:
            y = np.array(self.spec.lhs.get_model_matrix(kept), dtype=float)[:, -1]
        rows = Rows(matrix, y, 0 * ones, ones, ones, np.flatnonzero(complete))
        return Encoded(rows, complete, np.zeros(len(frame), bool), frame.index)
