"""Gaussian rows reduced to a triangular factor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.data.rows import Rows
from priorwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Triangle:
    """All that a Gaussian likelihood needs of its rows:

    log L = constant - count × log(sigma) - |factor @ (β, -1)|² / (2 sigma²).
    """

    factor: Floats  # R of the weighted [X, y - offset]; at most as many rows as columns
    count: float
    constant: float


def reduce_rows(rows: Rows) -> Triangle:
    """One pass over the rows, by QR."""
    weight = np.sqrt(rows.frequency * rows.size)[:, None]
    factor = np.linalg.qr(np.column_stack([rows.matrix, rows.response - rows.offset]) * weight, "r")
    constant = 0.5 * rows.frequency @ np.log(rows.size / (2 * np.pi))
    return Triangle(factor, float(rows.frequency.sum()), float(constant))
