"""Whether some draws have two modes, and where."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorwise.numerics.arrays import Floats

BINS = 40
FEWEST_IN_BIN = 10


class Mode(NamedTuple):
    location: float  # the median on its side of the valley
    share: float


def two_modes(draws: Floats) -> tuple[Mode, ...]:
    """The modes on either side of the deepest valley, or none if chance could explain it.

    Bins of equal mass show a narrow spike beside a wide mode, which no one bandwidth does.
    """
    values = np.sort(draws, axis=None)
    bins = min(BINS, len(values) // FEWEST_IN_BIN)
    if bins < 5:
        return ()
    edges = np.linspace(0, len(values) - 1, bins + 1).astype(np.int64)
    width = np.maximum(np.diff(values[edges]), np.finfo(float).tiny)
    height = -np.log(width)
    left, right = np.maximum.accumulate(height), np.maximum.accumulate(height[::-1])[::-1]
    depth = np.minimum(left, right) - height
    valley = int(np.argmax(depth))
    # The log width of a bin of m draws has a variance of about 1/m.
    if depth[valley] < max(4 * np.sqrt(2 * bins / len(values)), 0.25):
        return ()
    middle = (values[edges[valley]] + values[edges[valley + 1]]) / 2
    sides = np.split(values, [np.searchsorted(values, middle)])
    return tuple(Mode(float(np.median(side)), len(side) / len(values)) for side in sides)
