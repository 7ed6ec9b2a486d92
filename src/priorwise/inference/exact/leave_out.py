"""Leave-one-out densities in closed form, from each row's leverage."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.inference.exact.conjugate import Conjugate
from priorwise.numerics.arrays import Floats

_ALONE = 1e-9  # 1 - leverage, below which no other row or prior can predict a row


def leave_out(exact: Conjugate, rows: Rows, part: slice) -> tuple[Floats, Floats]:
    """Each row's log predictive density without one copy of it, and with. No scalar may be learned.

    Leaving a row out takes its residual e to e/(1 - h), for its leverage h. The first is NaN where
    the row cannot be predicted.
    """
    state, df = exact.scalars.state(np.zeros(1)), exact.scalars.df
    mean, spread = (x[:, 0] for x in exact.given(exact.loadings(rows.matrix[part]), state.log_t))
    size, copy = rows.size[part], np.minimum(rows.frequency[part], 1)
    error, variance = rows.response[part] - rows.offset[part] - mean, state.variance[0]
    left = 1 - copy * size * spread
    left[(left < _ALONE) | (df <= copy)] = np.nan
    reduced = variance
    if np.isfinite(df):
        squares = df * variance - copy * size * error**2 / left
        # Where the difference has lost its digits, a refit does better.
        reduced = np.where(squares > _ALONE * df * variance, squares, np.nan) / (df - copy)
    return (
        _log_student(error / left, reduced * (1 / size + spread / left), df - copy),
        _log_student(error, variance * (1 / size + spread), np.array([df])),
    )


def _log_student(error: Floats, variance: Floats, df: Floats) -> Floats:
    square = error**2 / variance
    if np.isinf(df).all():
        return -0.5 * (square + np.log(2 * np.pi * variance))
    values, place = np.unique(df, return_inverse=True)
    constant = special.betaln(values / 2, 0.5)[place] + 0.5 * np.log(df * variance)
    return -constant - (df + 1) / 2 * np.log1p(square / df)
