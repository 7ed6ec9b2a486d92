"""The sparse Cholesky factor of nested random effects (Papaspiliopoulos, Stumpf-Fétizon and Zanella
2023), in time and memory linear in their levels: Z'WZ / sigma² + Σ⁻¹ = L D L'.

A nest is a list of terms, finest first, in which each level lies within one level of every later
term. A level then meets only its ancestors, so there is no fill-in. W is the curvature of the
likelihood's expansion, which is exact for normal errors. Levels are numbered through all terms.
Correlated terms have the same levels, so they are neighbours in every nest, and add no fill-in.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.groups.effect_priors import CHAIN, LEFT, EffectPriors, chain_set
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.elementary import log


class Terms(NamedTuple):
    """Every term, finest first."""

    level: Integers  # (terms, rows)
    value: Floats
    span: Integers  # each term's first level, and its end
    priors: EffectPriors


class Nest(NamedTuple):
    """The listed terms' fields; then arrays by a term's place in the nest, and by level.

    Levels are unsigned, so an index needs no test for wrap-around.
    """

    terms: Integers
    level: np.ndarray
    value: Floats
    span: Integers
    priors: EffectPriors
    ancestor: np.ndarray
    information: Floats  # Z'WZ between a level and that ancestor, or itself
    factor: Floats  # D at the level's own place, L beyond it, and last the solution of L x = Z'Wy
    means: Floats  # room, by level


def find_nests(terms: Terms) -> list[Nest]:
    """Nests that cover all terms. A term that lies within several others is in several."""
    level, count, levels = terms.level, len(terms.level), terms.span[-1, 1]
    ancestor, within = np.tile(terms.span[:, 0], (levels, 1)), np.zeros((count, count), bool)
    for fine, coarse in zip(*np.triu_indices(count), strict=True):
        if coarse < fine + terms.priors.layout[LEFT, fine]:  # even a level with no rows
            ancestor[slice(*terms.span[fine]), coarse] = np.arange(*terms.span[coarse])
        ancestor[level[fine], coarse] = level[coarse]
        within[fine, coarse] = np.all(ancestor[level[fine], coarse] == level[coarse])
    related, nests, uncovered = within | within.T, [], set(range(count))
    while uncovered:
        members = [max(uncovered)]
        for term in reversed(range(count)):
            if term not in members and related[term, members].all():
                members.append(term)
        uncovered -= set(members)
        at = np.sort(members)
        own = terms.level[at].astype(np.uint32), terms.value[at], terms.span[at]
        above, information = ancestor.T.take(at, 0).astype(np.uint32), np.zeros((len(at), levels))
        room = np.zeros((len(at) + 1, levels)), np.zeros(levels)
        nests.append(Nest(at, *own, terms.priors.take(at), above, information, *room))
    return nests


def inform(nest: Nest, curvature: Floats) -> None:
    """Fill the nest's information from the rows' weights."""
    nest.information[:] = 0
    for fine, coarse in zip(*np.triu_indices(len(nest.terms)), strict=True):
        products = curvature * nest.value[fine] * nest.value[coarse]
        nest.information[coarse] += np.bincount(nest.level[fine], products, nest.factor.shape[1])


@routine
def _factorise_alone(
    nest: Nest, error_precision: float, gradients: Floats, log_scales: Floats
) -> tuple[float, float]:
    """`factorise` for a nest of one term, in a loop that is vectorised."""
    chain_set(nest.priors, 0, log_scales)
    first, variance = nest.span[0, 0], nest.priors.tables[CHAIN, 0, 0]
    weights, pulls = nest.information[0, first:], gradients[first:]
    diagonal, solution, volume, fit = nest.factor[0, first:], nest.factor[1, first:], 0.0, 0.0
    for q in range(nest.span[0, 1] - first):
        growth = 1 + variance * error_precision * weights[q]
        diagonal[q], solution[q] = growth / variance, error_precision * pulls[q]
        volume -= 0.5 * log(growth)
        fit += 0.5 * solution[q] ** 2 * variance / growth
    return volume, fit


@routine
def factorise(
    nest: Nest, error_precision: float, gradients: Floats, log_scales: Floats
) -> tuple[float, float]:
    """Factor error_precision × Z'WZ + Σ⁻¹, for `gradients` = Z'Wy.

    Returns -log |Σ D| / 2, and what the law's mean adds to that to give the log evidence.
    """
    depth, factor = len(nest.terms), nest.factor
    if depth == 1:
        return _factorise_alone(nest, error_precision, gradients, log_scales)
    for own in range(depth):
        for q in range(nest.span[own, 0], nest.span[own, 1]):
            for place in range(own, depth):
                factor[place, q] = error_precision * nest.information[place, q]
            factor[depth, q] = error_precision * gradients[q]
    volume, fit, product, end = 0.0, 0.0, 1.0, 0
    for own in range(depth):
        if own == end:
            chain_set(nest.priors, own, log_scales)
        end, slopes = own + nest.priors.layout[LEFT, own], nest.priors.tables[CHAIN, own]
        variance = slopes[own]
        for q in range(nest.span[own, 0], nest.span[own, 1]):
            information = max(factor[own, q], 0.0)
            growth = 1 + variance * information
            inverse = variance / growth
            factor[own, q] = growth / variance
            fit += 0.5 * inverse * factor[depth, q] ** 2
            for place in range(own + 1, depth):
                above, loading = nest.ancestor[place, q], factor[place, q] * inverse
                if place < end:  # with v = 0, this effect's information passes to the later ones
                    loading -= slopes[place] / growth
                    passed = (information * slopes[place] + factor[place, q]) / growth
                    for later in range(place, end):
                        factor[later, above] += passed * slopes[later]
                for later in range(place, depth + 1):
                    factor[later, above] -= loading * factor[later, q]
                factor[place, q] = loading
            product *= growth
            if product > 1e100:  # one logarithm serves many levels
                volume, product = volume - 0.5 * math.log(product), 1.0
    return volume - 0.5 * math.log(product), fit


@routine
def convert(nest: Nest, position: Floats, effects: Floats, to_effects: bool) -> None:
    """Put the effects at a position, which is standard normal under the factored law; or back."""
    depth, factor = len(nest.terms), nest.factor
    for own in range(depth - 1, -1, -1):
        first, count = nest.span[own, 0], nest.span[own, 1] - nest.span[own, 0]
        diagonal, solution = factor[own, first:], factor[depth, first:]
        noise, values, mean = position[first:], effects[first:], nest.means[first:]
        for q in range(count):
            mean[q] = solution[q] / diagonal[q]
        for place in range(own + 1, depth):
            loading, above = factor[place, first:], nest.ancestor[place, first:]
            for q in range(count):
                mean[q] -= loading[q] * effects[above[q]]
        for q in range(count if to_effects else 0):
            values[q] = mean[q] + noise[q] / math.sqrt(diagonal[q])
        for q in range(0 if to_effects else count):
            noise[q] = (values[q] - mean[q]) * math.sqrt(diagonal[q])


@kernel
def solve_means(nest: Nest, precision: float, gradients: Floats, logs: Floats, out: Floats) -> None:
    """The law's mean for each row of `gradients`, into `out`, which must be zero."""
    for row in range(len(gradients)):
        factorise(nest, precision, gradients[row], logs)
        convert(nest, out[row], out[row], True)


@routine
def scatter(nest: Nest, depth: int, sign: float, effects: Floats, out: Floats) -> None:
    """out += sign × Z effects, for the first `depth` terms."""
    for own in range(depth):
        level, value = nest.level[own], nest.value[own]
        for i in range(len(out)):
            out[i] += sign * value[i] * effects[level[i]]
