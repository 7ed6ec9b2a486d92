"""Leave-one-out cross-validation in closed form (Allen 1974; Cook and Weisberg 1982).

Leaving a row out takes its residual e to e / (1 - h), for its leverage h. A row of frequency 3 is
three rows, left out in turn.
"""

from __future__ import annotations

import numpy as np

from priorwise.data.rows import Rows
from priorwise.inference.exact.conjugate import Conjugate
from priorwise.inference.exact.marginals import StandardT
from priorwise.numerics.arrays import Floats

_ALONE = 1e-9  # 1 - leverage, below which no other row or prior can predict a row
_ROWS_AT_ONCE = 8192


def _residuals(exact: Conjugate, rows: Rows, log_t: Floats) -> tuple[Floats, Floats, Floats]:
    """e, the fitted value's variance over sigma², and 1 - h. Each is (rows, values of t)."""
    fitted, spread = exact.linear(rows.matrix).given(log_t)
    left_out = rows.size * np.minimum(rows.frequency, 1)
    return (rows.response - rows.offset)[:, None] - fitted, spread, 1 - left_out[:, None] * spread


def press(exact: Conjugate, rows: Rows, log_t: Floats) -> Floats:
    """The predicted residual sum of squares, Σ (e / (1 - h))², for each value of t."""
    total = np.zeros_like(log_t)
    for start in range(0, len(rows.response), _ROWS_AT_ONCE):
        part = rows.take(slice(start, start + _ROWS_AT_ONCE))
        error, _, left = _residuals(exact, part, log_t)
        predictable = left.max(axis=1) > _ALONE  # not so a row that alone informs a flat column
        total += (part.frequency * part.size * predictable) @ (error / np.maximum(left, 1e-12)) ** 2
    return total


def leave_out(exact: Conjugate, rows: Rows) -> tuple[Floats, Floats]:
    """Each row's log predictive density without one copy of it, and with. No scalar may be learned.

    The first is NaN where the row cannot be predicted.
    """
    state, df = exact.scalars.nodes, exact.scalars.df
    error, spread, left = (each[:, 0] for each in _residuals(exact, rows, state.log_t))
    size, copy = rows.size, np.minimum(rows.frequency, 1)
    left[(left < _ALONE) | (df <= copy)] = np.nan
    reduced = variance = state.variance[0]
    if np.isfinite(df):
        squares = df * variance - copy * size * error**2 / left
        # Where the difference has lost its digits, a refit does better.
        reduced = np.where(squares > _ALONE * df * variance, squares, np.nan) / (df - copy)
    without, within = np.sqrt(
        [reduced * (1 / size + spread / left), variance * (1 / size + spread)]
    )
    return (
        StandardT(df - copy).log_density(error / left / without) - np.log(without),
        StandardT(df).log_density(error / within) - np.log(within),
    )
