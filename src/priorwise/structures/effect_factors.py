"""The factor C of an `EffectCovariance` in compiled code, from unconstrained hyperparameters.

In a set, the sd at place m, of ratio x, has the share p = x² / (x² + m) of the squares so far.
"""

from __future__ import annotations

import math

from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine


@inlined
def _count_before(sets: Integers, first: int, end: int) -> int:
    count = 0
    for at in range(first, end):
        count += sets[at] == first
    return count


@routine
def fill_factor(sets: Integers, values: Floats, lower: Floats) -> None:
    """C into the lower triangle. What lies above it is left alone."""
    size = len(sets)
    for i in range(size):
        lower[i, i] = 1.0
        if sets[i] == i:
            lower[i, i] = math.exp(values[i])
            continue
        before, ratio = _count_before(sets, sets[i], i), math.exp(values[i])
        shrink = math.sqrt((before + 1) / (before + ratio * ratio))
        lower[i, i] = ratio * shrink * math.exp(values[sets[i]])
        for earlier in range(i):
            lower[earlier, earlier] *= shrink if sets[earlier] == sets[i] else 1.0
    at = size
    for i in range(size):
        for j in range(i):
            fade = math.exp(-abs(values[at]))
            unit = lower[i, i] / (1 + fade * fade)
            lower[i, j] = math.copysign(1 - fade * fade, values[at]) * unit
            lower[i, i] = 2 * fade * unit
            at += 1


@routine
def pull_back(sets: Integers, values: Floats, lower: Floats, slopes: Floats, out: Floats) -> None:
    """The gradient by the hyperparameters, from `slopes`, which is the one by C."""
    size = len(sets)
    for i in range(size):
        first, total, left = size + i * (i - 1) // 2, slopes[i, i] * lower[i, i], lower[i, i] ** 2
        for j in range(i - 1, -1, -1):
            whole = left + lower[i, j] ** 2
            out[first + j] = (slopes[i, j] * left - total * lower[i, j]) / math.sqrt(whole)
            total, left = total + slopes[i, j] * lower[i, j], whole
        out[i] = total
        if sets[i] != i:  # the set's first entry holds the sum over its sds so far
            out[sets[i]] += total
            share = 1 / (1 + _count_before(sets, sets[i], i) * math.exp(-2 * values[i]))
            out[i] -= share * out[sets[i]]
