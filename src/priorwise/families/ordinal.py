"""Ordered categories: the cumulative link model of McCullagh (1980).

A row at a level between the cutpoints a and b has the probability F(b - eta) - F(a - eta).
Cutpoints that are out of order have no likelihood.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.binomial import Binomial
from priorwise.families.levels import Ordered, listed_levels
from priorwise.families.starts import Start
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.pointers import BLOCK, ahead, scratch
from priorwise.numerics.rows import Likelihood
from priorwise.numerics.tables import look_up, tabulate

_LINKS = ("logit", "probit")
_CUTS, _PROBIT, _ROWS, _STEEPNESS, _HEADER = range(5)  # of the options; then `_walls`, and log Φ


@functools.cache
def _log_ndtr() -> Floats:
    return tabulate(special.log_ndtr)


@inlined
def _logit(above: float, below: float) -> tuple[float, float, float]:
    """log P and its derivatives by b and by a, from eta - b and a - eta.

    P = (1 - exp(a - b)) / ((1 + exp(eta - b)) (1 + exp(a - eta))), in which at most one
    exponent is positive.
    """
    first = above > below
    larger, smaller = (above, below) if first else (below, above)
    outside = larger > 0.0
    near, far = exp(-abs(larger)), exp(smaller + (larger if outside else 0.0))
    closed, other = (far, far * near) if outside else (far * near, far)
    closed = closed if closed < 1.0 else 0.0  # out of order: only the derivatives are read
    share = 1.0 / ((1.0 + near) * (1.0 + other) * (1.0 - closed))
    spare = share * (1.0 - closed)
    gap = closed * (1.0 + near) * (1.0 + other) * share
    by_larger = (1.0 if outside else near) * (1.0 + other) * spare + gap
    by_smaller = other * (1.0 + near) * spare + gap
    value = log(spare * (1.0 - closed)) - (larger if outside else 0.0)
    return value, by_larger if first else by_smaller, -(by_smaller if first else by_larger)


@inlined
def _probit(above: float, below: float, table: Floats) -> tuple[float, float, float]:
    """The same, as Φ(-larger) - Φ(smaller), in which neither is near 1 unless P is."""
    first = above > below
    larger, smaller = (above, below) if first else (below, above)
    whole, by_larger = look_up(table, 0, -larger)
    part, by_smaller = look_up(table, 0, smaller)
    closed = math.exp(part - whole) if part < whole else 0.0
    by_larger, by_smaller = by_larger / (1.0 - closed), by_smaller * closed / (1.0 - closed)
    value = whole + math.log1p(-closed)
    return value, by_larger if first else by_smaller, -(by_smaller if first else by_larger)


@inlined
def _hold_apart(
    count: int, cuts: Floats, size: Floats, options: Floats, density: Floats, by_cut: Floats
) -> None:
    """Give cutpoints that are out of order no likelihood, and a force that leads them back.

    A level's own rows keep its gap open. With none, the gap is about exponential, against a wall
    that no gradient shows. So it gets a smooth force too, of mean 1/(its mean), that shapes only
    proposals: the density is the true one.
    """
    steepness = options[_STEEPNESS]
    for k in range(1, int(options[_CUTS])):
        gap, rate = cuts[k] - cuts[k - 1], options[_HEADER + 2 * k]
        if not gap > 0.0 or options[_HEADER + 2 * k + 1]:
            rows, depth = 0.0, -steepness * rate * gap
            for i in range(count):
                rows += size[i]
                density[i] = density[i] if gap > 0.0 else -np.inf
            force = (steepness + 1) * rate * (1 + depth if depth > 0 else math.exp(depth))
            by_cut[k] += force * rows / options[_ROWS]
            by_cut[k - 1] -= force * rows / options[_ROWS]


@dataclass(frozen=True, init=False, repr=False)
class Ordinal(Ordered):
    """P(y ≤ k) = F(cut[k] - eta), with no intercept. The link is "logit" or "probit".

    `levels` lists them from the lowest, for a response that is text.
    """

    link_name: str
    levels: tuple[Any, ...]

    name = "ordinal"
    _steepness = 8.0  # of an empty level's force. Trajectories that follow it seldom cross the wall

    def __init__(self, link: str = "logit", *, levels: Any = ()) -> None:
        if not isinstance(link, str) or link not in _LINKS:
            raise PriorwiseError(
                f"The ordinal family has no link {link!r}. Choose from {', '.join(_LINKS)}, and "
                "give an order as levels=[...]."
            )
        object.__setattr__(self, "link_name", link)
        object.__setattr__(self, "levels", listed_levels(levels))

    def __repr__(self) -> str:
        levels = f", levels={list(self.levels)!r}" * bool(self.levels)
        return f"Ordinal(link={self.link_name!r}{levels})"

    @property
    def main(self) -> Family:
        return Binomial(self.link_name)

    @property
    def ratios(self) -> tuple[str | None, ...]:  # type: ignore[override]
        return self.main.ratios

    def with_levels(self, levels: tuple[str, ...], formulas: int) -> Ordinal:
        return Ordinal(self.link_name, levels=levels)

    def with_option(self, name: str, value: Any) -> Family:
        if name == "link":
            return Ordinal(value, levels=self.levels)
        return super().with_option(name, value)

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        last, cuts, by_cut = int(options[_CUTS]), ahead(eta, count), ahead(slope, count)
        upper, lower = slope, scale_slope  # each row's cutpoints, and then its derivatives by them
        ends = scratch()  # the cutpoints between -inf and inf; later, the sums for each
        ends[0], ends[last + 1] = -np.inf, np.inf
        for k in range(last):
            ends[k + 1] = cuts[k]
        for i in range(count):
            level = np.int32(response[i])
            upper[i], lower[i] = ends[level + 1], ends[level]
        if options[_PROBIT]:
            table = ahead(options, _HEADER + 2 * last)
            for i in range(count):
                value, by_upper, by_lower = _probit(eta[i] - upper[i], lower[i] - eta[i], table)
                density[i], upper[i], lower[i] = value, by_upper, by_lower
        else:
            for i in range(count):
                value, by_upper, by_lower = _logit(eta[i] - upper[i], lower[i] - eta[i])
                density[i], upper[i], lower[i] = value, by_upper, by_lower
        for k in range(2 * last + 2):
            ends[k] = 0.0
        for i in range(count):
            own = ahead(ends, 2 * np.int32(response[i]))
            own[0], own[1] = own[0] + size[i] * lower[i], own[1] + size[i] * upper[i]
        for k in range(last):
            by_cut[k] = ends[2 * k + 1] + ends[2 * k + 2]
        for i in range(count):
            slope[i], scale_slope[i] = -upper[i] - lower[i], 0.0
        _hold_apart(count, cuts, size, options, density, by_cut)

    def likelihood(self, response: Floats, size: Floats, frequency: Floats) -> Likelihood:
        counts, probit = self.counts(response, frequency), self.link_name == "probit"
        if 2 * len(counts) > BLOCK:
            raise PriorwiseError(f"The ordinal family's kernel holds {BLOCK // 2} levels at most.")
        header = [len(counts) - 1, probit, max(counts.sum(), 1e-300), self._steepness]
        options = np.concatenate(
            [header, self._walls(counts).ravel(), _log_ndtr() if probit else []]
        )
        return super().likelihood(response, size, frequency)._replace(options=options)

    def ancillary_information(
        self, eta: Floats, response: Floats, frequency: Floats
    ) -> tuple[Floats, Floats, Floats]:
        gentle = _Expanded(self.link_name, levels=self.levels)
        return Family.ancillary_information(gentle, eta, response, frequency)

    def probabilities(self, eta: Floats) -> Floats:
        """From whichever tail keeps the digits."""
        limits = eta[..., 1:, :] - eta[..., :1, :]
        tail, low = np.copysign(self.main.mean(-np.abs(limits)), -limits), np.signbit(limits)
        steps = np.zeros(eta.shape)  # a cumulative chance is `tail` if low, and else 1 + `tail`
        steps[..., :-1, :] = tail
        steps[..., 1:, :] -= tail
        steps += np.diff(~low, axis=-2, prepend=False, append=True)
        return np.maximum(steps, 0, out=steps)

    def start(self, response: Floats, size: Floats) -> Floats:
        cuts = self._marginal_cuts(self.counts(response, size))
        return np.append(0, cuts)[:, None] * np.ones(len(size))

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        yield Start(self.start(rows.response, rows.frequency), log_scale)

    def describe(self) -> str:
        return f"ordinal with the {self.link_name} link: a positive slope favours higher levels"

    def _marginal_cuts(self, counts: Floats) -> Floats:
        """With no predictor, and half a row more at each level."""
        return self.main.link(np.cumsum(counts + 0.5)[:-1] / np.sum(counts + 0.5))

    def _walls(self, counts: Floats) -> Floats:
        """For each level but the last: about how many rows a unit of its gap holds; is it empty?"""
        gaps = np.diff(self._marginal_cuts(counts), prepend=-np.inf)
        return np.column_stack([(counts[:-1] + 0.5) / gaps, counts[:-1] == 0])


class _Expanded(Ordinal):
    """With this force, the quadratic expansion at the wall is as wide as an empty level's gap."""

    _steepness = 1.0
