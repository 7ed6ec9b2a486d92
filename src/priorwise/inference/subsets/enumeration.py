"""All-subsets regression by Givens rotations (Smith and Bremner 1989), at a constant cost a model:

    p(model | y) ∝ p(model) BF(its columns, its 1 - R²).

Terms are decided one by one. What is left to decide is a Schur complement, kept as its triangular
root: taking a term strikes out its rows, and leaving it rotates them into the rows below. Most
nodes of the tree are near its leaves, where that triangle is tiny.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.plan import enumerates
from priorwise.inference.subsets.factors import Grid
from priorwise.inference.subsets.findings import MOST_LISTED, Findings, Listed
from priorwise.inference.subsets.space import COLLINEAR, Space
from priorwise.inference.thresholds import MOST_FREE_TERMS
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.resampling import systematic

_BITS = 11


@kernel
def _walk(
    work: Floats,
    row: Floats,
    starts: Integers,
    parents: Integers,
    size: int,
    most_columns: int,
    masks: Integers,
    sizes: Integers,
    ratios: Floats,
) -> int:
    """The number of models, or -1 if there is no room. Each has `size` forced columns.

    A term is taken if it may be. After a whole model, the last term that was taken is left out
    instead. work[j] holds the triangle after j terms have been left out.
    """
    terms, last = len(parents), len(row) - 1
    count = term = mask = source = 0
    while True:
        if term < terms:
            start, stop = starts[term], starts[term + 1]
            allowed = parents[term] & ~mask == 0 and size + stop - start <= most_columns
            for column in range(start, stop):
                allowed &= abs(work[source, column, column]) >= COLLINEAR
            if allowed:
                term, mask, size = term + 1, mask | 1 << term, size + stop - start
                continue
        else:
            if count == len(masks):
                return -1
            masks[count], sizes[count] = mask, size
            ratios[count] = min(work[source, last, last] ** 2, 1.0) if size else 1.0
            count, term = count + 1, term - 1
            if mask == 0:
                return count
            while not mask >> term & 1:
                term, source = term - 1, source - 1
            mask, size = mask ^ 1 << term, size - (starts[term + 1] - starts[term])
        old, new, stop = source, source + 1, starts[term + 1]
        for dropped in range(starts[term], stop):
            for j in range(stop, last + 1):
                row[j] = work[source, dropped, j]
            for i in range(stop, last + 1):
                length = math.sqrt(work[old, i, i] ** 2 + row[i] ** 2)
                cosine, sine = 1.0, 0.0
                if i < last and length > 1e-140:
                    cosine, sine = work[old, i, i] / length, row[i] / length
                work[new, i, i] = length
                for j in range(i + 1, last + 1):
                    above = work[old, i, j]
                    work[new, i, j] = cosine * above + sine * row[j]
                    row[j] = cosine * row[j] - sine * above
            old = new
        term, source = term + 1, new


def all_models(space: Space, most: int) -> list[np.ndarray]:
    """Each model's free terms as bits, its columns and its 1 - R²; empty if there are too many.

    Beliefs leave none either, since their coefficients must be sampled.
    """
    if space.believed.any() or not enumerates(space.free, len(space.links) > 0):
        return []
    skipped = space.starts[space.forced]
    root = space.factor[skipped:, skipped:]
    work = np.zeros((space.free + 1, root.shape[1], root.shape[1]))
    work[0, : len(root)] = root
    parents = np.zeros(space.free, np.int64)
    for child, parent in space.links - space.forced:
        parents[child] |= 1 << parent
    room = min(2**space.free, most)
    found = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    row, starts = np.empty(root.shape[1]), space.starts[space.forced :] - skipped
    count = _walk(work, row, starts, parents, skipped, space.most_columns, *found)
    return [values[:count] for values in found] if count > 0 else []


def members_of(masks: Integers, space: Space) -> Booleans:
    members = np.ones((len(masks), space.terms), bool)
    members[:, space.forced :] = masks[:, None] >> np.arange(space.free) & 1
    return members


def inclusion_of(masks: Integers, weights: Floats, space: Space) -> Floats:
    """Each term's share of the weight, from one pass for every few bits."""
    bits = np.arange(2**_BITS)[:, None] >> np.arange(_BITS) & 1
    shares = [np.ones(space.forced)]
    for shift in range(0, space.free, _BITS):
        totals = np.bincount(masks >> shift & 2**_BITS - 1, weights, 2**_BITS)
        shares.append(np.minimum(totals @ bits / totals.sum(), 1))
    return np.concatenate(shares)[: space.terms]


def representatives(weights: Floats, best: Integers) -> tuple[Integers, Floats]:
    """The best models with their own weights, and a systematic sample of all the others."""
    rest = weights.copy()
    rest[best] = 0
    others, repeats = np.unique(systematic(rest, MOST_LISTED), return_counts=True)
    return np.append(best, others), np.append(weights[best], repeats * rest.sum() / MOST_LISTED)


def prior_of(space: Space, masks: Integers) -> tuple[Floats, Floats]:
    """Each model's log prior, up to a constant, and each term's prior probability."""
    logs = space.log_prior[np.bitwise_count(masks)]
    if len(masks) < 2**space.free:
        return logs, inclusion_of(masks, np.exp(logs - logs.max()), space)
    return logs, space.symmetric_inclusion(space.free)


def best_of(log_weights: Floats) -> Integers:
    """The models that are listed, best first."""
    best = np.argpartition(log_weights, max(len(log_weights) - MOST_LISTED, 0))[-MOST_LISTED:]
    return best[np.argsort(-log_weights[best], kind="stable")]


def enumerate_models(space: Space, grid: Grid) -> Findings | None:
    """Exact probabilities, or None where there are too many models, or beliefs."""
    if not (found := all_models(space, 2**MOST_FREE_TERMS)):
        return None
    masks, sizes, ratios = found
    log_factors = grid.log_factors(sizes, ratios)
    log_weights, prior = prior_of(space, masks)
    log_weights += log_factors
    log_weights -= log_weights.max()
    weights = np.exp(log_weights)
    best = best_of(log_weights)
    log_probability = log_weights[best] - np.log(weights.sum())
    listed = Listed(
        members_of(masks[best], space), log_probability, log_factors[best], 1 - ratios[best]
    )
    inclusion = inclusion_of(masks, weights, space)
    chosen, shares = representatives(weights, best)
    wanted = shares > 1e-15 * shares[0]
    members, shares = members_of(masks[chosen[wanted]], space), shares[wanted] / shares.sum()
    return Findings(inclusion, prior, 0 * prior, listed, len(masks), members, shares)
