"""Collapsed Gibbs sampling (Liu 1994) of the sites' components, by rank-one updates of the law."""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.target.chances import choose_by_side, pick, weigh_sides
from priorwise.inference.target.conditional_normal import (
    CHANCES,
    MEAN,
    VARIANCE,
    ConditionalNormal,
    factorise,
    fix_derived,
    invert,
    site_stretch,
)
from priorwise.inference.target.density import Target
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine, shared

_FEW_DIGITS = 1e-5  # a cavity that holds less of the precision than this is computed afresh


@routine
def _load(
    target: Target, law: ConditionalNormal, theta: Floats, component: Integers, order: Integers,
    root: Floats, afresh: bool,
) -> None:  # fmt: skip
    """Write each listed site's z as loadings on ξ, followed by its mean."""
    if afresh:
        factorise(target, law, theta, component, root)
        invert(target, law, root)
    width = len(target.columns)
    theta = law.frozen if len(law.frozen) else theta
    for n in range(len(order)):
        site, row = target.sites[order[n]], law.rows[order[n]]
        stretch = site_stretch(target, order[n], theta)
        for c in range(width):
            row[c] = 0.0
        row[width] = -stretch * site["location"]
        for e in range(site["start"], site["stop"]):
            column, weight = target.entries[e]["column"], stretch * target.entries[e]["weight"]
            row[width] += weight * law.centre[column]
            for c in range(width):
                row[c] += weight * law.basis[column, c]


@inlined
def _weigh(target: Target, j: int, cavity: Floats) -> float:
    """P(k) ∝ h_k (1 + r_k v)^(-1/2) exp(-r_k c² / (2 (1 + r_k v))) for the cavity N(c, v)."""
    first, variance, square = target.sites[j]["first"], cavity[VARIANCE], cavity[MEAN] ** 2
    if target.sites[j]["compound"]:
        own = target.components[first : target.sites[j]["last"]]
        return weigh_sides(own, cavity[MEAN], variance, cavity[CHANCES:])
    total = 0.0
    for k in range(target.sites[j]["last"] - first):
        precision = target.components[first + k]["precision"]
        chance = target.components[first + k]["height"]
        if precision * (variance + square) > 0.02:  # else it is as good as flat over the cavity
            share = 1 / (1 + precision * variance)
            chance *= math.sqrt(share) * math.exp(-0.5 * precision * square * share)
        if not target.components[first + k]["side"]:
            chance *= target.sites[j]["feasible"]
        cavity[CHANCES + k] = chance
        total += chance
    return total


@shared
def sweep(
    target: Target,
    law: ConditionalNormal,
    theta: Floats,
    component: Integers,
    order: Integers,
    choice: Floats,
    root: Floats,
) -> float:
    """Redraw the listed sites' components in turn, with γ integrated out.

    choice[n] in [0, 1) is a uniform draw. Or it asks for the likeliest component: of all if it is
    FREE, or else of one side. The basis must be that of the given components; it and `root` are
    spoilt if any changes. Returns log Q(back) - log Q(forth), for the sweep in reverse.
    """
    width = len(root)
    fix_derived(target, law, theta, component[-1])
    _load(target, law, theta, component, order, root, False)
    log_ratio = 0.0
    for n in range(len(order)):
        j = order[n]
        site, row, cavity = target.sites[j], law.rows[j], law.cavities[j]
        old, first, loosest = component[j], site["first"], site["last"] - 1 + site["compound"]
        while True:
            variance, precision = 0.0, target.components[component[j]]["precision"]
            for c in range(width):
                variance += row[c] * row[c]
            rest = 1 - precision * variance
            if rest > _FEW_DIGITS or component[j] == loosest:
                break
            component[j] = loosest
            _load(target, law, theta, component, order[n:], root, True)
        rest, centre = max(rest, 1e-12), target.components[component[j]]["centre"]
        cavity[MEAN], cavity[VARIANCE] = centre + (row[width] - centre) / rest, variance / rest
        total = _weigh(target, j, cavity)
        new = (
            _choose(target, j, cavity, choice[n], total, old)
            if total > 0
            else min(old, site["last"] - 1)
        )
        if old == site["last"]:  # where only a climb starts
            log_ratio = -np.inf
        elif new != old:
            log_ratio += math.log(cavity[CHANCES + old - first] / cavity[CHANCES + new - first])
        if new == component[j]:
            continue
        component[j] = new
        change = target.components[new]["precision"] - precision
        growth = 1 + change * variance
        if not _FEW_DIGITS < growth < 1 / _FEW_DIGITS**2:
            _load(target, law, theta, component, order[n + 1 :], root, True)
            continue
        force = target.components[new]["precision"] * (
            row[width] - target.components[new]["centre"]
        )
        drift = (force - precision * (row[width] - centre)) / growth
        narrow = change / (growth + math.sqrt(growth))
        for later in range(n + 1, len(order)):
            other, covariance = law.rows[order[later]], 0.0
            for c in range(width):
                covariance += other[c] * row[c]
            for c in range(width):
                other[c] -= narrow * covariance * row[c]
            other[width] -= drift * covariance
    return log_ratio


@inlined
def _choose(target: Target, j: int, cavity: Floats, choice: float, total: float, old: int) -> int:
    first, last = target.sites[j]["first"], target.sites[j]["last"]
    if choice >= 0 and not target.sites[j]["compound"]:
        return first + pick(cavity[CHANCES:], last - first, choice * total)
    side = target.components[old]["side"]
    return first + choose_by_side(target.components[first:last], cavity[CHANCES:], choice, side)
