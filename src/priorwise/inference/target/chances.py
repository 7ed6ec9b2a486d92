"""The chances of a site's components, side by side, and the choice of one of them."""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, routine

FREE, KEEP = -1.0, -2.0  # choices in a sweep; KEEP - n holds a site on its side n
_WITHIN = 0.25  # of a compound site's draws stay on its side, as the expansion may misjudge others
_FAINT = 200.0  # nats below the likeliest side, that a side's chances are kept within


@routine
def weigh_sides(components: Records, mean: float, variance: float, chances: Floats) -> float:
    """Fill the chances for the cavity N(mean, variance), which may be far from every centre."""
    top, total, start = -np.inf, 0.0, 0
    for k in range(len(components)):
        precision, gap = components[k]["precision"], mean - components[k]["centre"]
        chances[k] = components[k]["log_height"] - 0.5 * precision * gap * gap / (
            1 + precision * variance
        )
        top = max(top, chances[k])
    while start < len(components):
        stop, own = start, -np.inf
        while stop < len(components) and components[stop]["side"] == components[start]["side"]:
            stop, own = stop + 1, max(own, chances[stop])
        level = min(top, own + _FAINT)
        for k in range(start, stop):
            chance = math.exp(max(chances[k] - level, -3 * _FAINT))
            chances[k] = chance / math.sqrt(1 + components[k]["precision"] * variance)
            total += chances[k]
        start = stop
    return total


@routine
def choose_by_side(components: Records, chances: Floats, choice: float, own: int) -> int:
    """A climb's choice, or the draw of a compound site that is on its `own` side."""
    side = int(KEEP - choice) if choice < 0 else own if choice < _WITHIN else -1  # -1 is any
    start, best, total = len(components), len(components) - 1, 0.0
    for k in range(len(components) - 1, -1, -1):
        if side < 0 or components[k]["side"] == side:
            best = k if start == len(components) or chances[k] >= chances[best] else best
            start, total = k, total + chances[k]
    if choice < 0:
        return best
    level = choice / _WITHIN if choice < _WITHIN else (choice - _WITHIN) / (1 - _WITHIN)
    return start + pick(chances[start:], len(components) - start, level * total)


@inlined
def pick(chances: Floats, count: int, level: float) -> int:
    """The first index at which the running total passes `level`."""
    for k in range(count - 1):
        level -= chances[k]
        if level < 0:
            return k
    return count - 1
