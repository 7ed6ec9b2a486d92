"""Moves of the members' λ with every coefficient integrated out (Liu 1994).

A change δ in a member's prior precision changes their covariance Σ by a matrix of rank one, and
multiplies the mass by (1 + δ Σ_jj)^(-1/2) exp(-δ mean_j² / (2 (1 + δ Σ_jj))). Where a difference of
collinear columns carries an effect, both may have to move at once, so swaps also come in twos.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.shrinkage.block_moves import list_member
from priorwise.inference.mcmc.shrinkage.candidates import choose
from priorwise.inference.mcmc.shrinkage.precision_factor import (
    Quadratic,
    back_substitute,
    invert_corner,
)
from priorwise.inference.mcmc.shrinkage.state import precision_of
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.foreign import call
from priorwise.numerics.streams import acceptance, uniform

_LEAST_GROWTH = 1e-8  # a posterior variance that would change by more, up or down, stays as it is
_TRIES, _IN_TWOS = 8, 0.7  # swaps between two visits, and the share of them that are double
_LEADING = 2.0  # times `large`: a λ above it swaps with one below
MEAN, OLD, NEW = range(4, 7)  # in a row of the swapped, after their covariance


class PrecisionMoves(NamedTuple):
    """The moves of one update, and one chain's tallies and room."""

    presence: Floats  # each column's least chance to be a member; 0 if it has no λ
    large: Floats  # the λ at which that chance is halfway to 1
    partners: Integers  # (matchings, columns), the closest first; a column with none is its own
    walks: Records  # one for each scale that moves
    tally: Floats  # the sum of the updates' chances to be accepted, and their number
    before: Floats  # θ and λ, to which a rejection returns
    swapped: Integers  # up to four columns; the first trades with the last
    corner: Floats  # a row for each


@routine
def membership(moves: PrecisionMoves, j: int, local_scale: float) -> float:
    """A column's chance to be a member. It does not depend on τ, which it would hold back."""
    size = (local_scale / moves.large[j]) ** 2
    return (size + moves.presence[j]) / (size + 1)


@routine
def draw_members(moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic) -> int:
    """Put them last in the order, and shuffle them. Returns how many there are."""
    order, width, count = law.order, len(law.order), 0
    for j in range(width):
        if uniform(chain.stream) < membership(moves, j, chain.local_scales[j]):
            count += 1
            at = width - 1 - int(uniform(chain.stream) * count)
            order[width - count], order[at] = order[at], j
        else:
            order[j - count] = j
    for i in range(width):
        law.place[order[i]] = i
    return count


@routine
def _revise(law: Quadratic, count: int, m: int, old: float, new: float) -> float:
    """Change member m's prior precision. Returns the change in the log mass."""
    covariance, mean, pulled = law.covariance, law.mean[len(law.mean) - count :], law.work
    growth, centre = 1 + (new - old) * covariance[m, m], mean[m]
    gain = (new - old) / growth
    for c in range(count):
        pulled[c] = covariance[m, c]
        mean[c] -= gain * centre * pulled[c]
    size, one, stride = (np.int32(count),), (np.int32(1),), (np.int32(len(covariance)),)
    call(law.ger, (size, size, (-gain,), pulled, one, pulled, one, covariance, stride))
    return 0.5 * (math.log(new / (old * growth)) - gain * centre * centre)


@routine
def _visit(
    target: ShrinkageTarget,
    moves: PrecisionMoves,
    chain: ShrinkageChain,
    law: Quadratic,
    count: int,
    m: int,
) -> float:
    """Redraw member m's λ, given its cavity. Returns the change in the log mass."""
    j, variance = law.order[len(law.order) - count + m], law.covariance[m, m]
    candidates = chain.candidates[: list_member(target, chain, j, 0.0)]
    for candidate in candidates:
        candidate["height"] *= membership(moves, j, candidate["local_scale"])
    old = candidates[0]["precision"]
    rest = 1 - old * variance
    if not rest > _LEAST_GROWTH:
        return 0.0
    chosen = choose(candidates, rest / variance, law.mean[law.place[j]] / rest, chain.stream)
    new = candidates[chosen]["precision"]
    if chosen == 0 or rest < _LEAST_GROWTH * (rest + new * variance):
        return 0.0
    chain.local_scales[j] = candidates[chosen]["local_scale"]
    return _revise(law, count, m, old, new)


@routine
def _weigh_swap(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    first: int, size: int,
) -> float:  # fmt: skip
    """The log odds that the swapped exchange their λ. Those that are to grow come first."""
    swapped, corner, odds, exponent = moves.swapped, moves.corner, 1.0, 0.0
    for a in range(size):
        j = swapped[a]
        old, new = chain.local_scales[j], chain.local_scales[swapped[size - 1 - a]]
        for b in range(size):
            corner[a, b] = law.covariance[law.place[j] - first, law.place[swapped[b]] - first]
        corner[a, MEAN] = law.mean[law.place[j]]
        corner[a, OLD] = precision_of(target.priors, chain.scale, j, old)
        corner[a, NEW] = precision_of(target.priors, chain.scale, j, new)
        odds *= (membership(moves, j, new) / membership(moves, j, old)) ** 2
    for a in range(size):
        growth = 1 + (corner[a, NEW] - corner[a, OLD]) * corner[a, a]
        if not _LEAST_GROWTH < growth < 1 / _LEAST_GROWTH:
            return -math.inf
        gain = (corner[a, NEW] - corner[a, OLD]) / growth
        odds *= corner[a, NEW] / (corner[a, OLD] * growth)
        exponent += gain * corner[a, MEAN] ** 2
        for b in range(a + 1, size):
            for c in range(MEAN + 1):
                corner[b, c] -= gain * corner[a, b] * corner[a, c]
    return 0.5 * (math.log(odds) - exponent)


@routine
def _swap(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    count: int, leaders: Integers,
) -> float:  # fmt: skip
    """One or two leaders hand their λ to partners. Returns the change in the log mass."""
    swapped, local, first = moves.swapped, chain.local_scales, len(law.order) - count
    size, change = 4 if uniform(chain.stream) < _IN_TWOS else 2, 0.0
    for a in range(size // 2):
        j = leaders[int(uniform(chain.stream) * len(leaders))]
        k = moves.partners[int(uniform(chain.stream) ** 2 * len(moves.partners)), j]
        twice = a > 0 and (k == swapped[0] or j == swapped[size - 1])
        if twice or law.place[k] < first or local[k] > _LEADING * moves.large[k]:
            return 0.0
        swapped[a], swapped[size - 1 - a] = k, j
    if uniform(chain.stream) >= acceptance(_weigh_swap(target, moves, chain, law, first, size)):
        return 0.0
    for a in range(size):
        old, new = moves.corner[a, OLD], moves.corner[a, NEW]
        change += _revise(law, count, law.place[swapped[a]] - first, old, new)
    for a in range(size // 2):
        k, j = swapped[a], swapped[size - 1 - a]
        local[j], local[k] = local[k], local[j]
        for i in range(len(leaders)):
            leaders[i] = k if leaders[i] == j else leaders[i]
    return change


@routine
def move_members(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    count: int, root: Floats,
) -> float:  # fmt: skip
    """Visit each, between swaps. Returns the change in the log mass, as the updates make it."""
    first, change = len(law.order) - count, 0.0
    invert_corner(target.dense.gemv, root, count, law.covariance)
    for i in range(first, len(law.order)):
        law.mean[i] = 0.0
    back_substitute(root, count, law.mean)
    for m in range(count + 1):
        leaders = 0
        for j in law.order[first:]:
            chain.members[leaders] = j
            leaders += chain.local_scales[j] > _LEADING * moves.large[j]
        for _ in range(_TRIES if leaders else 0):
            change += _swap(target, moves, chain, law, count, chain.members[:leaders])
        if m < count:
            change += _visit(target, moves, chain, law, count, m)
    return change
