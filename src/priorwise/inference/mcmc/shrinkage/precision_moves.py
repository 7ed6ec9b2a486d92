"""Moves of τ and of the members' λ, with every coefficient integrated out (Liu 1994).

Each leaves the posterior under the rows' expansion invariant, and their order is as likely as its
reverse. Then β is drawn, and one Metropolis test on what the expansion left out covers them all.
A change δ in a member's prior precision changes the covariance Σ by a matrix of rank one, and
multiplies the mass by (1 + δ Σ_jj)^(-1/2) exp(-δ mean_j² / (2 (1 + δ Σ_jj))).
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
    factorise,
    invert_corner,
)
from priorwise.inference.mcmc.shrinkage.state import (
    precision_of,
    predict,
    reweigh,
    site_stretch,
)
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.inference.target.parts import look_up_site
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.foreign import PROJECT, call, multiply
from priorwise.numerics.streams import acceptance, fill_normal, normal_pair, uniform
from priorwise.numerics.tables import look_up

_LEAST_GROWTH = 1e-8  # a variance that would change by more, up or down, stays as it is
_SPREAD = 0.3  # of a step's size about its mean (Yang and Rodríguez 2013)
WALK = np.dtype([("scale", np.int64), ("step", float), ("accepted", float), ("tried", float)])


class PrecisionMoves(NamedTuple):
    """The moves of one update."""

    presence: Floats  # each column's least chance to be a member; 0 if it has no λ
    large: Floats  # the λ at which that chance is halfway to 1
    swaps: Records
    tries: int  # of those, between two visits
    walks: Records  # one for each scale that moves


@routine
def _membership(moves: PrecisionMoves, j: int, local_scale: float) -> float:
    """A column's chance to be a member. It does not depend on τ, which it would hold back."""
    size = (local_scale / moves.large[j]) ** 2
    return (size + moves.presence[j]) / (size + 1)


@routine
def _draw_members(moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic) -> int:
    """Put them last in the order, and shuffle them. Returns how many there are."""
    order, width, count = law.order, len(law.order), 0
    for j in range(width):
        if uniform(chain.stream) < _membership(moves, j, chain.local_scales[j]):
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
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic, count: int, m: int
) -> float:
    """Redraw member m's λ, given its cavity. Returns the change in the log mass."""
    j, variance = law.order[len(law.order) - count + m], law.covariance[m, m]
    candidates = chain.candidates[: list_member(target, chain, j, 0.0)]
    for candidate in candidates:
        candidate["height"] *= _membership(moves, j, candidate["local_scale"])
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
def _swap(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    count: int, j: int, k: int,
) -> float:  # fmt: skip
    """Let members j and k exchange λ, of which k has the larger. Returns the log mass's change."""
    priors, scale, local = target.priors, chain.scale, chain.local_scales
    first = len(law.order) - count
    a, b = law.place[j] - first, law.place[k] - first
    old_j, new_j = precision_of(priors, scale, j, local[j]), precision_of(priors, scale, j, local[k])
    old_k, new_k = precision_of(priors, scale, k, local[k]), precision_of(priors, scale, k, local[j])
    cross, mean_j = law.covariance[a, b], law.mean[first + a]
    growth_j = 1 + (new_j - old_j) * law.covariance[a, a]
    gain = (new_j - old_j) / growth_j
    growth_k = 1 + (new_k - old_k) * (law.covariance[b, b] - gain * cross * cross)
    if not (growth_j > _LEAST_GROWTH and 0 < growth_k < 1 / _LEAST_GROWTH):
        return 0.0
    mean_k = law.mean[first + b] - gain * cross * mean_j
    odds = math.exp(-0.5 * (gain * mean_j**2 + (new_k - old_k) / growth_k * mean_k**2))
    odds *= math.sqrt(new_j / (old_j * growth_j) * new_k / (old_k * growth_k))
    odds *= _membership(moves, j, local[k]) / _membership(moves, j, local[j])
    odds *= _membership(moves, k, local[j]) / _membership(moves, k, local[k])
    if not uniform(chain.stream) < odds:
        return 0.0
    local[j], local[k] = local[k], local[j]
    return _revise(law, count, a, old_j, new_j) + _revise(law, count, b, old_k, new_k)


@routine
def _move_members(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    count: int, root: Floats,
) -> float:  # fmt: skip
    """Visit each, between swaps. Returns the change in the log mass, as the updates make it."""
    first, local, change = len(root) - count, chain.local_scales, 0.0
    invert_corner(target.dense.gemv, root, count, law.covariance)
    for i in range(first, len(root)):
        law.mean[i] = 0.0
    back_substitute(root, first, law.mean)
    for m in range(count + 1):
        for _ in range(moves.tries):
            pair = moves.swaps[int(uniform(chain.stream) * len(moves.swaps))]
            j, k = pair["first"], pair["second"]
            j, k = (j, k) if local[j] < local[k] else (k, j)
            if min(law.place[j], law.place[k]) >= first and local[k] > 2 * moves.large[k]:
                change += _swap(target, moves, chain, law, count, j, k)
        if m < count:
            change += _visit(target, moves, chain, law, count, m)
    return change


@routine
def _remainder(target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic) -> float:
    """The log of what the expansion and the sites' components leave out. It renews eta."""
    predict(target, chain)
    reweigh(target, chain)
    dense, rows, squares = target.dense, len(target.curvature), 0.0
    for i in range(rows):
        squares += law.weight[i] * (law.working[i] - chain.eta[i]) ** 2
    factor = math.exp(target.powers[dense.sigma] * chain.theta[dense.sigma])
    value = 0.0 if target.normal else chain.levels[0] + 0.5 * factor * squares
    for s in range(len(dense.sites)):
        z = site_stretch(dense.sites, chain.scale, s) * chain.eta[rows + s]
        value += look_up_site(dense.tables, dense.sites[s]["table"], dense.sites[s]["compound"], z)[0]
    for j in range(len(target.priors)):
        if not target.priors[j]["low"] <= chain.theta[j] <= target.priors[j]["high"]:
            return -math.inf
    return value


@routine
def _move_scale(
    target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic, walk: Records, log_mass: float,
    root: Floats,
) -> tuple[float, bool]:  # fmt: skip
    """A random walk of one log scale. Returns the log mass, and whether it is now `root`'s."""
    prior, tables, noise = target.dense.scales[walk["scale"]], target.dense.tables, normal_pair(chain.stream)
    at = prior["place"]
    old = chain.theta[at]
    new = old + math.copysign(walk["step"], noise[0]) * (1 + _SPREAD * noise[1])
    chain.theta[at], chain.scale[at] = new, math.exp(new)
    proposed = factorise(target, chain, law, root)
    log_ratio = proposed + look_up(tables, prior["table"], new - prior["centre"])[0]
    log_ratio -= log_mass + look_up(tables, prior["table"], old - prior["centre"])[0]
    walk["tried"] += 1
    if new >= prior["floor"] and uniform(chain.stream) < acceptance(log_ratio):
        walk["accepted"] += 1
        return proposed, True
    chain.theta[at], chain.scale[at] = old, math.exp(old)
    return log_mass, False


@routine
def _follow_offset(target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic) -> None:
    """Fill the last column of the Gram matrix."""
    (width, length), rows, weighted = target.columns.shape, len(law.weight), law.work
    for i in range(rows):
        weighted[i] = law.weight[i] * (law.working[i] - chain.offset[i])
    given = (target.columns[0], width, rows, length)
    multiply(target.dense.gemv, PROJECT, *given, weighted, 0.0, law.mean)
    for j in range(width):
        law.gram[j, width] = law.mean[j]


@kernel
def propose(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic
) -> float:
    """Take the chain to a proposal. Returns its chance to be accepted."""
    log_ratio, now = -_remainder(target, chain, law), 0
    count, members_turn = _draw_members(moves, chain, law), int(2 * uniform(chain.stream))
    _follow_offset(target, chain, law)
    log_mass = factorise(target, chain, law, law.roots[now])
    for turn in range(2):
        if log_mass == -math.inf:
            break
        if turn == members_turn and count:
            log_ratio -= log_mass + _move_members(target, moves, chain, law, count, law.roots[now])
            log_mass = factorise(target, chain, law, law.roots[now])
            log_ratio += log_mass  # which leaves only the updates' rounding
        elif turn != members_turn and len(moves.walks):
            walk = moves.walks[int(uniform(chain.stream) * len(moves.walks))]
            log_mass, moved = _move_scale(target, chain, law, walk, log_mass, law.roots[1 - now])
            now = 1 - now if moved else now
    if log_mass == -math.inf:
        return 0.0
    fill_normal(chain.stream, law.mean, len(law.mean))
    back_substitute(law.roots[now], np.int64(0), law.mean)
    for i in range(len(law.mean)):
        chain.theta[law.order[i]] = law.mean[i]
    return acceptance(log_ratio + _remainder(target, chain, law))
