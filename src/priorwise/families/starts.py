"""Starts from which each mode of a likelihood that discounts outliers can be reached.

Rows of high leverage are either outliers or the truth about a slope, and each reading is a mode.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from priorwise.numerics.arrays import Floats

if TYPE_CHECKING:
    from priorwise.families.base import Family, Observed

_ROWS = 400  # at least this many are sampled, and twenty for each column
_WORK = 4e6  # multiplications for one round over all starts
_MOST = 6
_OUTLYING = 8.0  # median distances from a column's median: 5.4 standard deviations, if normal


class Start(NamedTuple):
    """Where to expand a likelihood first."""

    eta: Floats  # (predictors, rows)
    log_scale: float
    weight: Floats | float = 1.0  # of each row, in that first expansion alone


def typical_error(values: Floats, size: Floats) -> float:
    """A first guess at the scale of errors, from their distances to the median."""
    distance = np.abs(values - np.median(values)) * np.sqrt(size)
    return float(np.median(distance) or distance.mean())


def without_leverage(rows: Observed) -> Iterator[Floats]:
    """Weights that leave out the rows that are outlying in any column, then in single columns."""
    some = rows.matrix[:: -(-len(rows.matrix) // _ROWS)]
    middle = np.median(some, axis=0)
    spread = np.median(np.abs(some - middle), axis=0)
    reach = np.fmax(rows.matrix.max(axis=0) - middle, middle - rows.matrix.min(axis=0))
    reach /= np.where(spread > 0, spread, np.inf)
    columns = np.argsort(-reach)[: np.sum(reach > _OUTLYING)]
    outlying = np.abs(rows.matrix[:, columns] - middle[columns]) > _OUTLYING * spread[columns]
    sets = {left.tobytes(): left for left in (outlying.any(axis=1), *outlying.T[: _MOST // 2])}
    yield from (np.where(left, 1e-12, 1.0) for left in sets.values() if left.any())


def high_breakdown(
    family: Family, rows: Observed, sigma: float, floor: float, generator: np.random.Generator
) -> Iterator[Start]:
    """Exact fits to a few rows, and fits to the rows of low leverage, improved by EM.

    All climb together on a sample of the rows, and the best distinct ones remain. Sigma is known
    if it is at its floor.
    """
    length, width = rows.matrix.shape
    if not 0 < width < length / 1.5:  # else no subset is both clean and large enough
        return
    chosen = generator.permutation(length)[: max(_ROWS, 20 * width)]
    root, frequency = np.sqrt(rows.size[chosen]), rows.frequency[chosen]
    matrix = rows.matrix[chosen] * root[:, None]
    response, basis = (rows.response - rows.offset)[chosen] * root, np.linalg.qr(matrix)[0]
    count, leverage = len(basis), np.sum(basis**2, axis=1)

    tries = int(np.clip(_WORK / (count * width**2), 4, 100))
    order = generator.random((tries, count)).argsort(axis=1)
    inner = leverage <= np.quantile(leverage, [0.5, 0.75, 0.9, 1.0])[:, None]
    weights = np.vstack([inner, order < width + np.arange(tries)[:, None] % 2]) + 1e-8
    learned, scale = sigma > floor, np.full((len(weights), 1), sigma)
    spare = frequency.sum() - width
    for iteration in range(16):
        weighted = basis.T * (weights * frequency)[:, None, :]
        equations = weighted @ basis + 1e-12 * np.eye(width), (weighted @ response)[..., None]
        fitted = np.linalg.solve(*equations)[..., 0] @ basis.T
        errors = response - fitted
        if learned and iteration < 3:
            scale = 1.48 * np.sort(np.abs(errors))[:, [min((count + width) // 2, count - 1)]]
        elif learned:
            scale = np.sqrt((weights * errors**2) @ frequency / max(spare, 1))[:, None]
        scale = np.fmax(scale, max(floor, 1e-9 * sigma))
        z = np.fmax(np.abs(errors) / scale, 0.02)
        density, slope, _ = family.evaluate(-z, np.zeros(count), np.ones(count), np.zeros(len(z)))
        weights = slope / z + 1e-12

    score = density @ frequency - spare * np.log(scale[:, 0])
    kept: list[int] = []
    for start in np.argsort(-score):
        if len(kept) == _MOST or score[start] < score.max() - 20 - 0.1 * max(
            count, frequency.sum()
        ):
            break
        gaps = (fitted[kept] - fitted[start]) / scale[kept]
        if np.all(np.sum(weights[kept] * gaps**2, axis=1) > 6):
            kept.append(start)
    norms = np.linalg.norm(matrix, axis=0) + 1e-300
    slopes = np.linalg.lstsq(matrix / norms, fitted[kept].T)[0].T / norms
    for eta, found in zip(slopes @ rows.matrix.T + rows.offset, scale[kept, 0], strict=True):
        yield Start(eta[None], float(np.log(found * (1.2 if learned else 1))))
