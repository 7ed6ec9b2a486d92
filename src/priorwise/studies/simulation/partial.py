"""Cox's (1972) partial likelihoods of many studies, which have no baseline to integrate out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.risk_sets import strata_of
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.rows import plain

BLOCK = 256  # points at a time, so that the rows' risks stay in the cache
FACTORS = 8  # terms that are multiplied before one logarithm is taken
_STEP = 1e-6  # of the linear predictor, for a derivative


@dataclass(frozen=True, eq=False)
class PartialLikelihoods:
    """Each study's rows are in order of stratum, and then from the last time to the first."""

    patterns: Floats  # the distinct rows of the centred slopes' columns, and their offsets
    starts: Integers  # of the strata, and then the end
    pattern: Integers  # (studies, rows), as is the next
    frequency: Floats  # negative for a censored row, and zero for one that has yet to enter
    totals: Floats  # (studies, slopes): of the columns, over the events

    @classmethod
    def of(cls, rows: Rows, signed: Floats) -> PartialLikelihoods:
        """Tied events come in a random order, and before the rows that are censored then."""
        table = np.column_stack([rows.matrix[:, 1:], rows.offset])
        table = table - table.mean(axis=0)
        first, kind = distinct_rows(table)
        shuffled, stratum = np.random.default_rng(0).permutation(len(table)), strata_of(rows)
        nudged = np.abs(signed) * (1 - (signed > 0) * 1e-12 * (1 + shuffled / len(shuffled)))
        members = [np.flatnonzero(stratum == each) for each in np.unique(stratum)]
        order = np.hstack([own[np.argsort(-nudged[:, own], axis=1)] for own in members])
        frequency = np.take_along_axis(np.sign(signed) * rows.frequency, order, axis=1)
        starts = np.cumsum([0, *map(len, members)])
        totals = ((signed > 0) * rows.frequency) @ table[:, :-1]
        pattern = np.ascontiguousarray(kind[order])
        return cls(plain(table[first]), starts, pattern, plain(frequency), totals)

    def __getitem__(self, studies: Integers | slice) -> Self:
        own = {name: getattr(self, name)[studies] for name in ("pattern", "frequency", "totals")}
        return replace(self, **own)

    def evaluate(self, beta: Floats, log_scale: Floats, slopes: bool = False) -> Floats:
        studies, columns, points = beta.shape
        if slopes:
            steps = _STEP / np.abs(self.patterns[:, :-1]).max(axis=0)
            moved = beta[:, :, None] + (np.eye(columns, columns + 1, 1) * steps[:, None])[..., None]
            found = self.evaluate(moved.reshape(studies, columns, -1), log_scale)
            found = found.reshape(studies, columns + 1, points)
            found[:, 1:] = (found[:, 1:] - found[:, :1]) / steps[:, None]
            return np.pad(found, [(0, 0), (0, 1), (0, 0)])
        out = self.totals[:, None] @ beta
        scratch = np.empty((len(self.patterns) + 2, min(points, BLOCK)))
        rows = self.patterns, self.starts, self.pattern, self.frequency
        _less_risk_sets(*rows, plain(beta), scratch, out)
        return out

    def normaliser(self, log_scale: Floats) -> Floats:
        return np.zeros(log_scale.shape)

    def reach(self, step: Floats) -> Floats:
        return np.abs(step @ self.patterns[:, :-1].T).max(axis=1)


@routine
def take_logs(count: int, power: float, product: Floats, total: Floats) -> None:
    """Subtract power × log(product) from the total, and start a new product."""
    for point in range(count):
        total[point] -= power * log(product[point])
        product[point] = 1.0


@kernel
def _less_risk_sets(
    patterns: Floats, starts: Integers, pattern: Integers, frequency: Floats, beta: Floats,
    scratch: Floats, out: Floats,
) -> None:  # fmt: skip
    """Subtract, for each event, the log of the total risk of the rows that are then at risk."""
    columns, at_risk, product = beta.shape[1], scratch[len(patterns)], scratch[len(patterns) + 1]
    for study in range(len(beta)):
        for first in range(0, beta.shape[2], BLOCK):
            count, total = min(BLOCK, beta.shape[2] - first), out[study, 0, first:]
            for kind in range(len(patterns)):
                risk, offset = scratch[kind], patterns[kind, columns]
                for j in range(columns):
                    line, value = beta[study, j, first:], patterns[kind, j]
                    for point in range(count):
                        risk[point] = (risk[point] if j else offset) + value * line[point]
                for point in range(count):
                    risk[point] = exp(risk[point])
            for stratum in range(len(starts) - 1):
                power, factors = 0.0, 0
                for point in range(count):
                    at_risk[point], product[point] = 0.0, 1.0
                for row in range(starts[stratum], starts[stratum + 1]):
                    weight, risk = frequency[study, row], scratch[pattern[study, row]]
                    if weight < 0:
                        for point in range(count):
                            at_risk[point] -= weight * risk[point]
                    elif weight > 0:
                        if weight != power or factors == FACTORS:
                            take_logs(count, power, product, total)
                            power, factors = weight, 0
                        for point in range(count):
                            at_risk[point] += weight * risk[point]
                            product[point] *= at_risk[point]
                        factors += 1
                take_logs(count, power, product, total)
            for point in range(count):  # an overflow: hazard ratios beyond about 1e30
                total[point] = total[point] if total[point] < np.inf else -np.inf
