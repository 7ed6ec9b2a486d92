"""A formula and a table become a design and its rows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from priorwise.data.design import Design
from priorwise.data.files import read
from priorwise.data.rows import Rows
from priorwise.data.triangle import Triangle, reduce_rows
from priorwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Prepared:
    design: Design
    rows: Rows | None
    triangle: Triangle | None
    count: int
    dropped: int
    column_mean: Floats
    column_sd: Floats
    notes: tuple[str, ...]


def prepare(
    formula: str,
    data: Any,
    *,
    binary: bool = False,
    event: Any = None,
    trials: str | None = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    missing: str = "drop",
    sheet: str | int | None = None,
    reduce: bool = False,
) -> Prepared:
    frame = read(data, sheet) if isinstance(data, str | os.PathLike) else pd.DataFrame(data)
    spec = formulaic.model_matrix(formula, frame, context={}).model_spec
    names = tuple(spec.rhs.column_names)
    label = {term: "Intercept" if str(term) == "1" else str(term) for term in spec.rhs.terms}
    design = Design(
        formula,
        str(spec.lhs.terms[0]),
        names,
        "Intercept" in names,
        {label[term]: tuple(at) for term, at in spec.rhs.term_indices.items()},
        {label[t]: frozenset(f.expr for f in t.factors if f.expr != "1") for t in label},
        {},
        None,
        tuple(map(str, spec.rhs.required_variables)),
        (),
        (),
        spec,
    )
    rows = design.encode(frame.dropna(subset=list(spec.lhs.required_variables)), response=True).rows
    if trials or var_weights:
        rows = replace(rows, size=frame[trials or var_weights].to_numpy(float))
    if freq_weights:
        rows = replace(rows, frequency=frame[freq_weights].to_numpy(float))
    count, total = len(rows.matrix), rows.frequency.sum()
    mean = rows.frequency @ rows.matrix / total
    sd = np.sqrt(rows.frequency @ (rows.matrix - mean) ** 2 / max(total - 1, 1))
    triangle = reduce_rows(rows) if reduce else None
    return Prepared(design, rows, triangle, count, len(frame) - count, mean, sd, ())
