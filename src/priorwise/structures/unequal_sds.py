"""An autoregression whose rows have unequal sds, as nlme's corAR1 beside a variance function.

Only inference sees it: `reductions/sigma_formula` makes one of a formula for sigma. The errors over
their sds are the autoregression's. So a unit is an end or a pair of neighbours, and its pattern is
its gap and its rows' kinds. A pair's W is the sum and the difference, rotated to a triangle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.data.rows import SeriesRows
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.numerics.compiler import callback
from priorwise.numerics.foreign import call
from priorwise.numerics.pointers import ahead
from priorwise.structures.autoregression import Autoregression, neighbouring_rows, series_ends
from priorwise.structures.errors import SIGNATURE, WHITEN, Errors, Kernel, Parameter, Pattern

# The head of the layout. Then come each kind's rows, each pattern's kind or gap and kinds, and the
# autoregression's own layout.
_ADDRESS, _KINDS, _ENDS, _PAIRS, _ROOTS, _HEAD = range(6)
_LARGER = 2.0  # the log of the factor by which a start widens one kind of row
_NEARER_ONE = 2.5  # a further start: errors that hardly change let their sds bend the mean
_MOST_WIDENED = 8  # kinds
_ROUNDS = 8  # of Fisher's scoring, in a guess


def _kernel(
    job: int, layout: Integers, values: Floats, work: Floats, roots: Floats, squares: Floats,
    out: Floats,
) -> None:  # fmt: skip
    """The values are the autoregression's one, then each kind's log sd."""
    kinds, rows, count = layout[_KINDS], ahead(layout, _HEAD), layout[_ROOTS]
    ends = ahead(rows, kinds)
    pairs = ahead(ends, layout[_ENDS])
    own_squares, per_sd = ahead(work, count), ahead(work, 2 * count)
    own_layout, own_work = ahead(pairs, 3 * layout[_PAIRS]), ahead(per_sd, kinds)
    own = job, own_layout, values, own_work, work, own_squares, out
    if job == WHITEN:
        call(layout[_ADDRESS], own)
    for at in range(count):
        own_squares[at] = 0.0
    for kind in range(kinds):
        if job == WHITEN:
            per_sd[kind] = math.exp(-values[1 + kind])
            out[0] += 2 * rows[kind] * values[1 + kind]
        else:
            out[1 + kind] = 2 * rows[kind] * out[0]
    for at in range(layout[_ENDS]):
        if job == WHITEN:
            roots[at] = work[0] * per_sd[ends[at]]
        else:
            out[1 + ends[at]] += squares[at]
    for at in range(layout[_PAIRS]):
        gap, first, second = pairs[3 * at], pairs[3 * at + 1], pairs[3 * at + 2]
        d, s, start = work[2 * gap + 1], work[2 * gap + 2], layout[_ENDS] + 4 * at
        square = d * d + s * s
        if job == WHITEN:
            length = math.sqrt(square)
            roots[start] = 2 * d * s / length * per_sd[first]
            roots[start + 2] = (s * s - d * d) / length * per_sd[first]
            roots[start + 3] = length * per_sd[second]
        else:
            a, both, b = squares[start], squares[start + 1], squares[start + 3]
            own_squares[2 * gap + 1] += (s * s * a - 2 * d * s * both + d * d * b) / square
            own_squares[2 * gap + 2] += (d * d * a + 2 * d * s * both + s * s * b) / square
            shared = both * (s * s - d * d) / (2 * d * s)
            out[1 + first] += a + shared
            out[1 + second] += b - shared
    if job != WHITEN:
        call(layout[_ADDRESS], own)


@dataclass(frozen=True, eq=False)
class UnequalSds(Errors):
    """Its hyperparameters are the `base` one's, then some whose logs the `loadings` add up."""

    base: Autoregression
    loadings: Floats  # (kinds, the further hyperparameters): for each kind's log sd over sigma
    kind: Integers  # of each of the model's rows

    stationary = False

    @property
    def scales(self) -> range:
        return range(self.first, self.first + 1 + self.loadings.shape[1])

    @property
    def neighbours(self) -> int:
        return self.base.neighbours

    def parameters(
        self, given: Mapping[str, Any], series: SeriesRows, matrix: Floats
    ) -> list[Parameter]:
        raise NotImplementedError("They come from the priors on the formula for sigma.")

    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        raise NotImplementedError("It depends on the rows, and not only on their times.")

    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        return self.base.singular(series, table)

    def patterns(self, series: SeriesRows, table: Floats) -> tuple[list[Pattern], Kernel]:
        (earlier, later, steps), ends = neighbouring_rows(series), series_ends(series)
        gaps, gap = np.unique(steps, return_inverse=True)
        found, listed = [], []
        for rows, before in ((ends[:, None], []), (np.column_stack([earlier, later]), [gap])):
            labels = np.column_stack([*before, self.kind[rows]])
            first, pattern = distinct_rows(labels)
            edges = np.cumsum(np.bincount(pattern))[:-1]
            found += [Pattern(table[r], r[:, 0]) for r in np.split(rows[pattern.argsort()], edges)]
            listed.append(labels[first])
        own, roots, kinds = self.base.kernel(steps), 2 * len(gaps) + 1, len(self.loadings)
        head = callback(own.function, SIGNATURE).address, kinds, *map(len, listed), roots
        layout = np.hstack([head, np.bincount(self.kind), *map(np.ravel, listed), own.layout])
        loadings = np.pad(self.loadings, (1, 0))
        loadings[0, 0] = 1
        work = 2 * roots + kinds + own.work
        return found, Kernel(_kernel, layout, loadings, np.array(self.scales), work)

    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        matrix = np.column_stack([np.ones(len(self.kind)), self.loadings[self.kind]])
        errors, inverse = residuals / (residuals.std() or 1.0), np.linalg.pinv(matrix, 1e-3)
        logs = np.zeros(len(inverse))
        for _ in range(_ROUNDS):
            logs += (inverse @ (errors**2 * np.exp(-2 * matrix @ logs) - 1) / 2).clip(-1, 1)
        return np.append(self.base.guess(series, errors * np.exp(-matrix @ logs)), logs[1:])

    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        """The autoregression's; and a large sd for each kind of row that has most leverage."""
        own = self.base.extremes(series, guess[:1])
        own = np.vstack([own, own[-1] + _NEARER_ONE])
        matrix = np.column_stack([np.ones(len(self.loadings)), self.loadings])
        inverse = np.linalg.pinv(matrix, 1e-3).T
        leverage = np.vecdot(matrix, inverse)
        kinds = np.argsort(-leverage)[:_MOST_WIDENED]
        widened = guess + np.pad(
            _LARGER * inverse[kinds, 1:] / leverage[kinds, None], [(0, 0), (1, 0)]
        )
        return np.vstack([widened, np.hstack([own, np.tile(guess[1:], (len(own), 1))])])
