"""The prior of a nest's effects as a chain of regressions (the modified Cholesky decomposition;
Pourahmadi 1999): each term's effect, given those of the later terms in its level, is

    N(Σ b u_later, v).

An independent term has no b. Unlike a precision matrix, this form loses no digits as v vanishes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorwise.model.effects import term_sets
from priorwise.model.model import Group
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.structures.effect_factors import fill_factor

# The rows of `layout`: the terms from this one to the end of its set, its entry of the covariance's
# `sets`, and its place among the model's hyperparameters.
LEFT, SETS, SCALE = range(3)
# Of `tables`. In CHAIN, v is on the diagonal and b to its right. SQUARES sums u u' over the levels.
CHAIN, SQUARES, BASIS, FACTOR, ROOT = range(5)


class EffectPriors(NamedTuple):
    layout: Integers  # (3, terms)
    tables: Floats  # (5, terms, terms); a set has a block on the diagonal

    def take(self, terms: Integers) -> EffectPriors:
        return EffectPriors(self.layout.take(terms, 1), self.tables.take(terms, 1).take(terms, 2))

    def independent(self) -> EffectPriors:
        """Each term alone, with its own hyperparameter as its sd."""
        layout = self.layout.copy()
        layout[LEFT] = 1
        return EffectPriors(layout, self.tables.copy())


def effect_priors(groups: Sequence[Group]) -> EffectPriors:
    layout, tables = np.zeros((3, len(groups)), np.int64), np.zeros((5, len(groups), len(groups)))
    layout[SCALE] = [group.scale for group in groups]
    for terms in term_sets(groups):
        layout[LEFT, terms] = np.arange(len(terms), 0, -1)
        if covariance := groups[terms[0]].covariance:
            layout[SETS, terms] = covariance.sets
            tables[BASIS][np.ix_(terms, terms)] = covariance.basis
    return EffectPriors(layout, tables)


@routine
def _chain_correlated(priors: EffectPriors, first: int, log_scales: Floats) -> None:
    """Gram-Schmidt on the rows of B C, last first."""
    size, tables = priors.layout[LEFT, first], priors.tables
    end, chain, lower, root = first + size, tables[CHAIN], tables[FACTOR], tables[ROOT]
    fill_factor(priors.layout[SETS, first:end], log_scales[priors.layout[SCALE, first] :], lower)
    for own in range(end - 1, first - 1, -1):
        for c in range(size):
            root[own, c] = chain[own, first + c] = 0.0
            for k in range(c, size):
                root[own, c] += tables[BASIS, own, first + k] * lower[k, c]
        for later in range(end - 1, own, -1):
            slope = 0.0
            for c in range(size):
                slope += root[own, c] * root[later, c] / chain[later, later]
            for c in range(size):
                root[own, c] -= slope * root[later, c]
            chain[own, later] += slope
            for beyond in range(later + 1, end):
                chain[own, beyond] -= slope * chain[later, beyond]
        for c in range(size):
            chain[own, own] += root[own, c] ** 2


@inlined
def chain_set(priors: EffectPriors, first: int, log_scales: Floats) -> None:
    """Fill CHAIN for the set that starts at this term."""
    if priors.layout[LEFT, first] > 1:
        _chain_correlated(priors, first, log_scales)
    else:
        priors.tables[CHAIN, first, first] = math.exp(2 * log_scales[priors.layout[SCALE, first]])


@routine
def fill_squares(priors: EffectPriors, first: int, span: Integers, effects: Floats) -> None:
    """Fill SQUARES for that set. `span` has each term's first level, and its end."""
    for own in range(first, first + priors.layout[LEFT, first]):
        for other in range(first, own + 1):
            mine, theirs, total = effects[span[own, 0] :], effects[span[other, 0] :], 0.0
            for q in range(span[own, 1] - span[own, 0]):
                total += mine[q] * theirs[q]
            priors.tables[SQUARES, own, other] = priors.tables[SQUARES, other, own] = total


@routine
def half_squares(priors: EffectPriors, first: int) -> float:
    """Σ (u - Σ b u_later)² / 2v over that set, from CHAIN and SQUARES."""
    chain, squares, total = priors.tables[CHAIN], priors.tables[SQUARES], 0.0
    end = first + priors.layout[LEFT, first]
    for own in range(first, end):
        left = squares[own, own]
        for later in range(own + 1, end):
            left -= 2 * chain[own, later] * squares[own, later]
            for other in range(own + 1, end):
                left += chain[own, later] * chain[own, other] * squares[later, other]
        total += 0.5 * max(left, 0.0) / chain[own, own]
    return total
