"""Sets of rows that alone inform several directions, and starts for a search within each.

A rare level with its own slope may hold two lines, and crossed rare levels two readings. No single
exchange of rows leads from one to the other, so the starts are elemental: each fits as many rows
as there are directions (Rousseeuw 1984). Sets are found by single linkage on the hat matrix, which
does not depend on how factors are coded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import linalg

from priorwise.inference import thresholds
from priorwise.numerics.arrays import Booleans, Floats, Integers

RIVAL = 0.22  # outliers fitted for each row given up. One against five is too light to matter
LEVERAGE, TIMES_TYPICAL = 0.02, 2.0  # of a row that may be rare; and the same over other rows'
_MOST_LINKED = 2000  # rows, whose square the linkage costs
_LINKS = (0.7, 0.5, 0.25)  # correlations of two rows' fits. Shared columns blur any one cut
_ALL_LINKED = 16  # so few rows are also taken as one set, since priors tie their readings too
_HELD = 0.4  # of a direction's information, or of a row's leverage, for it to be a set's own
_WHOLE = 0.75  # of all rows. A larger set moves sigma, and is left to the family's starts
_MOST_STARTS, _WORK = 256, 4e6  # in a set; and their multiplications in one step


def rare_sets(white: Floats, spare: Floats, outlying: Booleans) -> Iterator[tuple[Integers, int]]:
    """Each set with outliers enough for a rival fit, and the number of its directions.

    `white` holds the rows, whitened by the precision at a peak. `spare` is the share of each row's
    information that its error has taken out of that precision.
    """
    from scipy.sparse.csgraph import connected_components

    stacked = np.vstack([np.eye(white.shape[1]), (white * np.sqrt(spare)[:, None])[outlying]])
    rows = linalg.solve_triangular(np.linalg.qr(stacked, "r"), white.T, "T", check_finite=False).T
    if not outlying.any() or np.linalg.norm(rows[outlying], 2) ** 2 < RIVAL / (1 + RIVAL):
        return
    leverage = np.vecdot(rows, rows)
    high = np.flatnonzero(leverage > min(LEVERAGE, TIMES_TYPICAL * np.median(leverage)))
    high = high[np.argsort(-(leverage + outlying)[high])[:_MOST_LINKED]]
    unit = rows[high] / np.sqrt(leverage[high, None])
    correlation, seen = np.abs(unit @ unit.T), set[bytes]()
    for link in [*_LINKS, *[-1] * (len(high) <= _ALL_LINKED)]:
        labels = connected_components(correlation > link)[1]
        for label in np.unique(labels[outlying[high]]):
            members, count = _completed(rows, leverage, high[labels == label])
            if count < 2 or len(members) > _WHOLE * len(rows) or members.tobytes() in seen:
                continue
            seen.add(members.tobytes())
            few = len(members) <= thresholds.SET_RATIO * count
            if few or outlying[members].sum() > RIVAL * np.sum(~outlying[members]):
                yield members, count


def _completed(rows: Floats, leverage: Floats, members: Integers) -> tuple[Integers, int]:
    """All the rows that lie in the directions which these hold, and the number of those."""
    for _ in range(2):
        _, roots, directions = np.linalg.svd(rows[members], full_matrices=False)
        along = rows @ directions[roots**2 > _HELD].T
        members = np.flatnonzero(np.vecdot(along, along) > _HELD * leverage)
    return members, along.shape[1]


def elemental_starts(outlying: Booleans, count: int, width: int) -> Booleans:
    """Which of a set's rows each start fits: all its outliers, `count` rows, or one fewer.

    If those subsets are too many they are drawn, and half of the draws prefer the outliers.
    """
    size = len(outlying)
    most = int(np.clip(_WORK // (size * min(size, width) ** 2), 8, _MOST_STARTS))
    if math.comb(size + 1, count) <= most:
        subsets = np.array([*combinations(range(size + 1), count)])
        chosen = np.eye(size + 1, size, dtype=bool)[subsets].any(axis=1)
    else:
        number, generator = np.arange(most)[:, None], np.random.default_rng(0)
        preference = 1.5 * generator.random((most, 1)) * (number % 2)
        order = generator.random((most, size)) - outlying * preference
        chosen = order.argsort().argsort() < count - (number % 8 < 2)
    return np.unique(np.vstack([outlying, chosen]), axis=0)
