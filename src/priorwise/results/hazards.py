"""Survival and mean times for many rows. Under proportional hazards a row is only its log risk.

A restricted mean is then ∫ G(eta + log H(t)) dt, with G(u) = exp(-exp(u)). The fourth derivative of
G never passes 1.12, so a cubic through nodes h apart errs by under 0.027 h⁴ times the time limit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable
from priorwise.families.laws import law_arguments, law_of
from priorwise.numerics.arrays import Floats, Integers

NODES = 16  # for each unit of eta, which makes that error 4e-7
FEWEST_ROWS = 200  # for each stratum: about twice the nodes that they will need
_MOST_STRATA, _WIDEST = 10, 32  # and units of eta in a chunk. A unit takes 0.5 MB at 4,000 draws

# Of some rows, a part of them, and that part's eta. The draws are along the last axis.
Answer = Callable[[Rows, slice | Integers, Floats], Floats]


def mean_responses(family: Family, scale: Floats) -> Answer:
    """Per trial. A law that has a horizon has only a restricted mean."""
    if isinstance(family, Censorable) and family.horizon < np.inf:
        return RestrictedMeans(family, scale, family.horizon)
    return lambda rows, part, eta: family.mean_response(eta, scale, rows.size[part, None])


def cumulative_hazards(family: Family, scale: Floats, times: Floats) -> Answer:
    """(rows, times, draws). If they are proportional, one row of each stratum gives the others."""
    hazard = partial(_law(family).cumulative_hazard, times[:, None, None])

    def at_times(rows: Rows, part: slice | Integers, eta: Floats) -> Floats:
        size = rows.size[part, None]
        if not _is_proportional(family):
            eta, own = law_arguments(family, eta, scale)
            return hazard(eta, size, own).swapaxes(0, 1)
        _, first, place = np.unique(_strata(rows, part), return_index=True, return_inverse=True)
        risk = np.exp((_main(eta) - _main(eta)[first[place]]).clip(-700, 700))
        with np.errstate(over="ignore"):
            return hazard(eta[first], size[first], scale).swapaxes(0, 1)[place] * risk[:, None]

    return at_times


class RestrictedMeans:
    """(rows, draws). A long table reads them from each draw's nodes, which are made as needed."""

    def __init__(self, family: Family, scale: Floats, until: float) -> None:
        self._family, self._law, self._scale, self._until = family, _law(family), scale, until
        self._nodes: dict[tuple[float, int], Floats] = {}  # by stratum and unit of eta
        strata = len(getattr(family, "strata", ())) or 1
        suits = _is_proportional(family) and strata <= _MOST_STRATA
        self._fewest = FEWEST_ROWS * strata if suits else np.inf

    def __call__(self, rows: Rows, part: slice | Integers, eta: Floats) -> Floats:
        main = _main(eta)
        if len(rows.size) < self._fewest or not np.ptp(main) < _WIDEST:
            eta, scale = law_arguments(self._family, eta, self._scale)
            return self._law.restricted_mean(self._until, eta, rows.size[part, None], scale)
        strata, found = _strata(rows, part), np.empty(main.shape)
        for stratum in np.unique(strata).tolist():
            own = np.flatnonzero(strata == stratum)
            places = main[own] * NODES
            first, last = int((places.min() - 1) // NODES), int((places.max() + 2) // NODES)
            units = [self._unit(stratum, at, eta[own[0]]) for at in range(first, last + 1)]
            found[own] = _cubic(np.concatenate(units), places - first * NODES)
        return found

    def _unit(self, stratum: float, start: int, like: Floats) -> Floats:
        """(NODES, draws), for rows `like` this one but for their main predictor."""
        if (stratum, start) not in self._nodes:
            eta = np.repeat(like[None], NODES, axis=0)
            _main(eta)[:] = start + np.arange(NODES)[:, None] / NODES
            given = eta, np.ones((NODES, 1)), self._scale
            self._nodes[stratum, start] = self._law.restricted_mean(self._until, *given)
        return self._nodes[stratum, start]


def _cubic(table: Floats, places: Floats) -> Floats:
    """Lagrange's, through the four nearest rows of the table. Each draw has its own column."""
    count = table.shape[1]
    below = np.floor(places).clip(1, len(table) - 3)
    t, at = places - below, (below.astype(np.int64) - 1) * count + np.arange(count)
    before, low, high, after = (table.ravel()[step * count :].take(at) for step in range(4))
    bend = (2 - t) * (before - 2 * low + high) + (1 + t) * (low - 2 * high + after)
    return low + t * (high - low + (t - 1) * bend / 6)


def _law(family: Family) -> Censorable:
    law = law_of(family)
    assert law is not None
    return law


def _is_proportional(family: Family) -> bool:
    return isinstance(family, Censorable) and family.proportional


def _main(eta: Floats) -> Floats:
    return eta[:, 0] if eta.ndim > 2 else eta


def _strata(rows: Rows, part: slice | Integers) -> Floats:
    response = rows.response[part]
    return response[:, 3] if rows.censored and response.shape[1] > 3 else np.zeros(len(response))
