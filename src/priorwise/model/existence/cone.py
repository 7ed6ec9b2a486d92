"""Whether some direction t lowers no entry of rows @ t and raises at least one."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats

_BATCH = 500  # rows that a first try, or a round of the linear programme, takes
_TOLERANCE = 1e-8


def rising_direction(rows: Floats) -> Floats | None:
    """Such a direction, if there is one. The columns of `rows` must be independent."""
    if not rows.size:
        return None
    stride = len(rows) // (_BATCH + 20 * rows.shape[1])
    if stride > 1 and _balanced(rows[::stride]):
        return None
    whiten = np.linalg.pinv(np.linalg.qr(rows, "r"))
    white = rows @ whiten
    length = np.linalg.norm(white, axis=1)
    used = length > _TOLERANCE * length.max()
    white = white[used] / length[used, None]
    if not used.any() or _balanced(white):
        return None
    direction = _linear_programme(white)
    return None if direction is None else whiten @ direction


def _balanced(rows: Floats) -> bool:
    """Whether positive weights were found under which the rows sum to zero: no direction can rise.

    Newton's method for a logistic fit offers w - w (1 - w) (rows @ step), whose sum is zero.
    """
    margin = np.zeros(len(rows))
    for _ in range(15):
        weight = special.expit(-margin)
        values, vectors = np.linalg.eigh((rows.T * (weight * (1 - weight))) @ rows)
        if values[0] <= 1e-10 * values[-1]:
            break
        change = rows @ (vectors @ (weight @ rows @ vectors / values))
        if np.max((1 - weight) * change) < 0.5:
            return True
        margin += change
    return False


def _linear_programme(rows: Floats) -> Floats | None:
    """Maximise the sum of rows @ t over a box, adding only the constraints that get broken."""
    from scipy.optimize import linprog

    total, held = rows.sum(axis=0), np.zeros(len(rows), bool)
    options = {"primal_feasibility_tolerance": _TOLERANCE / 10}
    while True:
        limits = -rows[held], np.zeros(held.sum())
        direction = linprog(-total, *limits, bounds=(-1, 1), options=options).x
        if direction is None or (margin := rows @ direction).max() < 100 * _TOLERANCE:
            return None
        broken = np.flatnonzero((margin < -_TOLERANCE) & ~held)
        if not len(broken):
            return direction
        held[broken[np.argsort(margin[broken])[:_BATCH]]] = True
