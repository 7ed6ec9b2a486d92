"""Cutpoints must rise, so their prior is cut off where they do not.

Rejection alone would keep one draw in K! of K alike ones. So those are sorted first, and a gap
whose law is symmetric about zero is made positive. Both are exact.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from priorwise.families.levels import Levelled
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats


def cutpoints(model: Model) -> tuple[int, ...]:
    return model.ancillary if isinstance(model.family, Levelled) else ()


def in_order(model: Model, beta: Floats) -> Booleans:
    """Which of these coefficients (draws, all) have cutpoints that rise, or have none."""
    return np.all(np.diff(beta[:, list(cutpoints(model))]) > 0, axis=1)


class Folding:
    """For independent quantities weights @ β. Equal `laws` are one law; some are `symmetric`."""

    def __init__(
        self,
        model: Model,
        weights: Sequence[Floats],
        laws: Sequence[Hashable],
        symmetric: Sequence[bool],
    ) -> None:
        cuts = cutpoints(model)
        self.signs: dict[int, float] = {}
        own: dict[int, int] = {}
        for at, row in enumerate(weights if cuts else ()):
            first, *others = np.flatnonzero(row).tolist()
            if first in cuts and not others and row[first] == 1:
                own[first] = at
            elif first in cuts and others == [first + 1] and symmetric[at] and not row.sum():
                self.signs[at] = -np.sign(row[first])
        runs = groupby(cuts, lambda cut: laws[own[cut]] if cut in own else cut)
        self.runs = [[own[cut] for cut in run] for law, run in runs if law not in cuts]

    def __call__(self, values: Floats) -> Floats:
        """Fold draws (quantities, draws), in place."""
        for at, sign in self.signs.items():
            values[at] = sign * np.abs(values[at])
        for run in self.runs:
            values[run] = np.sort(values[run], axis=0)
        return values

    @property
    def log_share(self) -> float:
        """Of the draws that it would leave as they are."""
        return -len(self.signs) * math.log(2) - sum(math.lgamma(len(run) + 1) for run in self.runs)
