"""The parametric likelihoods of many studies of signed times, whole and reduced to a few rows.

Among rows that are alike and have one status, the log likelihood is a sum of one smooth function
of log time. Gaussian quadrature for those times (Golub and Welsch 1969) gives a few weighted times
with the same sum for any polynomial of a degree below twice their number.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.studies.simulation.likelihood import Likelihoods

NODES = 5  # for each kind of row and status
_WORTHWHILE = 0.6  # the most nodes for each row, at which reducing saves more than it costs
_EXHAUSTED = 1e-6  # in log time: a recurrence coefficient below this means no more distinct times


def signed_times(rows: Rows) -> Floats:
    """Positive for an event, and negative if it is censored."""
    low, high = rows.response.T[:2]
    return np.where(low == high, low, -low)


def ends_of(signed: Floats) -> Floats:
    """The low and the high end of each, along a last axis."""
    return np.stack([np.abs(signed), np.where(signed > 0, signed, np.inf)], axis=-1)


@dataclass(frozen=True, eq=False)
class TimedLikelihoods(Likelihoods):
    typical: tuple[float, float]  # an early and a late log time

    def normaliser(self, log_scale: Floats) -> Floats:
        return np.zeros(log_scale.shape)  # all that depends on the scale is in the kernel

    def reach(self, step: Floats) -> Floats:
        """A Weibull's shape moves log H in proportion to log time."""
        if not self.family.ancillary:
            return super().reach(step)
        columns = self.patterns.shape[1] - 2
        moved = step[:, :columns] @ self.patterns[:, :columns].T
        return np.abs([moved + at * step[:, [columns]] for at in self.typical]).max(axis=(0, 2))


def whole_and_reduced(
    family: Family, rows: Rows, signed: Floats, shape: float | None
) -> tuple[TimedLikelihoods, TimedLikelihoods]:
    """For times (studies, rows). They are one object if few rows are alike, or if a hazard has a
    known `shape`: then each kind of row's events and exposure are sufficient.
    """
    table = np.column_stack([rows.matrix, rows.offset, rows.size])
    first, kind = distinct_rows(table)
    patterns, logs = table[first], np.log(np.abs(signed) + (signed == 0))
    early, late = np.quantile(logs[0, signed[0] > 0], [0.1, 0.9])

    def packed(pattern: Integers, times: Floats, frequency: Floats) -> TimedLikelihoods:
        order = np.argsort(frequency == 0, axis=1, kind="stable")
        order = order[:, : np.count_nonzero(frequency, axis=1).max()]
        times, frequency = (np.take_along_axis(each, order, 1) for each in (times, frequency))
        response = np.full((*times.shape, 3), -np.inf)
        response[..., :2] = ends_of(np.where(frequency > 0, times, -1))
        own = np.ascontiguousarray(pattern[order]), response, np.ascontiguousarray(frequency)
        return TimedLikelihoods(
            family, len(kind), np.ascontiguousarray(patterns), *own, (early, late)
        )

    if shape is not None and len(patterns) <= _WORTHWHILE * len(kind):
        order = np.argsort(kind, kind="stable")
        starts = np.searchsorted(kind[order], np.arange(len(patterns)))
        events, exposure = (
            np.add.reduceat((rows.frequency * each)[:, order], starts, axis=1)
            for each in (signed > 0, np.abs(signed) ** shape)
        )
        count = np.where(events > 0, events, exposure > 0)
        mean = np.where(events > 0, 1, -1) * (exposure / count) ** (1 / shape)
        return (exact := packed(np.arange(len(patterns)), mean, count)), exact
    whole = packed(kind, signed, rows.frequency * (signed != 0))
    if 2 * NODES * len(patterns) > _WORTHWHILE * len(kind):
        return whole, whole
    times, weights = [], []
    for own in (kind == number for number in range(len(patterns))):
        same = 1 if (signed[:, own] == signed[0, own]).all() else len(signed)  # as a history's are
        for sign in (1, -1):
            counted = rows.frequency[own] * (sign * signed[:same, own] > 0)
            nodes, weight = quadrature(logs[:same, own], counted)
            times.append(np.broadcast_to(sign * np.exp(nodes), (len(signed), NODES)))
            weights.append(np.broadcast_to(weight, (len(signed), NODES)))
    pattern = np.repeat(np.arange(len(patterns)), 2 * NODES)
    return whole, packed(pattern, np.hstack(times), np.hstack(weights))


def quadrature(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights for each line's weighted values, by Lanczos's recurrence."""
    total = weights.sum(axis=1, keepdims=True)
    current = np.sqrt(weights / np.fmax(total, 1e-300))
    mean = np.vecdot(current * current, values)[:, None]
    values, before = values - mean, np.zeros(values.shape)
    jacobi = np.zeros((len(values), NODES + 1, NODES))
    for k in range(NODES):
        following = values * current - before
        jacobi[:, k, k] = np.vecdot(following, current)
        following -= jacobi[:, k, k, None] * current
        length = np.sqrt(np.vecdot(following, following))[:, None]
        length[length < _EXHAUSTED] = 0
        jacobi[:, k + 1, k] = length[:, 0]
        before, current = length * current, following / np.where(length, length, np.inf)
    nodes, vectors = np.linalg.eigh(jacobi[:, :-1])
    shares = np.square(vectors[:, 0])
    return nodes + mean, total * np.where(shares > _EXHAUSTED**2, shares, 0)
