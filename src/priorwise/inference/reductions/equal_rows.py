"""Equal rows as one, whose frequency is their sum. The likelihood is the same."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.model.model import Model
from priorwise.numerics.arrays import distinct_rows

_MOST_LEFT = 0.8  # of the rows, for merging to be worth the loss of their order


def merge_equal_rows(model: Model) -> Model:
    """Rows that a curve or the errors put in sequence stay as they are."""
    if (rows := model.rows) is None or model.curves or model.errors:
        return model
    columns: list[np.ndarray] = [rows.response, rows.size]
    columns += [each for own in (rows, *rows.further) for each in (own.matrix, own.offset)]
    columns += [each for members in rows.all_groups for each in (members.level, members.value)]
    first, which = distinct_rows(np.column_stack(columns))
    if len(first) > _MOST_LEFT * len(which):
        return model
    frequency = np.bincount(which, rows.frequency).astype(float)
    return replace(model, rows=replace(rows.take(first), frequency=frequency))
