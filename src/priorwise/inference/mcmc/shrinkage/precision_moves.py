"""A proposal for τ and the members' λ under normal rows, and then for all coefficients.

Each move leaves the posterior under those rows invariant, and their order is as likely as its
reverse. So one Metropolis test on what the rows leave out covers them all. The scales take
guided walks (Gustafson 1998): each keeps its direction until a test fails.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.mcmc.shrinkage.iteration import ShrinkageMoves, iterate
from priorwise.inference.mcmc.shrinkage.precision_factor import (
    Quadratic,
    back_substitute,
    factorise,
)
from priorwise.inference.mcmc.shrinkage.precision_members import (
    PrecisionMoves,
    draw_members,
    membership,
    move_members,
)
from priorwise.inference.mcmc.shrinkage.precision_rows import (
    follow_offset,
    follow_weights,
    log_normal_rows,
)
from priorwise.inference.mcmc.shrinkage.state import refresh, site_stretch
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.inference.target.parts import look_up_site
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.streams import acceptance, fill_normal, normal_pair, uniform
from priorwise.numerics.tables import look_up
from priorwise.numerics.vectors import copy

_STEPS = 2  # of the scales, in one update
_SPREAD = 0.3  # of a step's size about its mean (Yang and Rodríguez 2013)
# `direction` is ±1, `before` is what it was, and `yielding` is 1 if large λ give way to the scale.
_WALK_FIELDS = "step", "direction", "before", "yielding", "accepted", "tried"
WALK = np.dtype([("scale", np.int64), *((name, float) for name in _WALK_FIELDS)])


@routine
def _remainder(
    target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic, redraw: bool
) -> float:
    """The log of what the normal rows and the sites' components leave out."""
    dense, rows = target.dense, len(target.curvature)
    value = 0.0 if target.normal else chain.levels[0] - log_normal_rows(target, chain, law, redraw)
    for s in range(len(dense.sites)):
        site, z = dense.sites[s], site_stretch(dense.sites, chain.scale, s) * chain.eta[rows + s]
        value += look_up_site(dense.tables, site["table"], site["compound"], z)[0]
    for j in range(len(target.priors)):
        if not target.priors[j]["low"] <= chain.theta[j] <= target.priors[j]["high"]:
            return -math.inf
    return value


@routine
def _shift(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    first: int, walk: Records, step: float,
) -> float:  # fmt: skip
    """Take a step in a log scale. Returns the log ratio of the priors, with the Jacobian.

    The data hold a large τ λ in place, so the excess of each λ over `large` may shrink as τ grows.
    """
    prior, tables = target.dense.scales[walk["scale"]], target.dense.tables
    at, shrink = prior["place"], math.exp(-step * walk["yielding"])
    log_ratio = -look_up(tables, prior["table"], chain.theta[at] - prior["centre"])[0]
    chain.theta[at] += step
    chain.scale[at] = math.exp(chain.theta[at])
    log_ratio += look_up(tables, prior["table"], chain.theta[at] - prior["centre"])[0]
    for j in range(len(law.order) if walk["yielding"] else 0):
        old, table = chain.local_scales[j], target.priors[j]["table"]
        if old > moves.large[j] and target.priors[j]["owner"] == at:
            chain.local_scales[j] = new = moves.large[j] + shrink * (old - moves.large[j])
            out = law.place[j] < first  # its chance to have been left out is then what counts
            odds = (out - membership(moves, j, new)) / (out - membership(moves, j, old))
            log_ratio += math.log(odds * shrink * old / new)
            log_ratio += look_up(tables, table, math.log(new))[0]
            log_ratio -= look_up(tables, table, math.log(old))[0]
    return log_ratio if chain.theta[at] >= prior["floor"] else -math.inf


@routine
def _move_scale(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic,
    first: int, log_mass: float, root: Floats,
) -> tuple[float, bool]:  # fmt: skip
    """A step of one log scale. Returns the log mass, and whether it is now `root`'s."""
    walk = moves.walks[int(uniform(chain.stream) * len(moves.walks))]
    step = walk["direction"] * walk["step"] * (1 + _SPREAD * normal_pair(chain.stream)[0])
    log_ratio = _shift(target, moves, chain, law, first, walk, step)
    proposed = factorise(target, chain, law, root, 0)
    walk["tried"] += 1
    if uniform(chain.stream) < acceptance(log_ratio + proposed - log_mass):
        walk["accepted"] += 1
        return proposed, True
    _shift(target, moves, chain, law, first, walk, -step)
    walk["direction"] *= -1
    return log_mass, False


@routine
def _propose(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic
) -> float:
    """Take the chain to a proposal. Returns its chance to be accepted."""
    log_ratio, now = -_remainder(target, chain, law, True), 0
    if law.mixture.size:
        follow_weights(target, law)
    follow_offset(target, chain, law)
    count, walks = draw_members(moves, chain, law), _STEPS if len(moves.walks) else 0
    first, members_turn = len(law.order) - count, int((walks + 1) * uniform(chain.stream))
    log_mass = factorise(target, chain, law, law.roots[now], 0)
    for turn in range(walks + 1):
        if log_mass == -math.inf:
            break
        if turn != members_turn:
            spare = law.roots[1 - now]
            log_mass, moved = _move_scale(target, moves, chain, law, first, log_mass, spare)
            now = 1 - now if moved else now
        elif count:
            log_ratio -= log_mass + move_members(target, moves, chain, law, count, law.roots[now])
            log_mass = factorise(target, chain, law, law.roots[now], first)
            log_ratio += log_mass  # which leaves only the updates' rounding
    if log_mass == -math.inf:
        return 0.0
    fill_normal(chain.stream, law.mean, len(law.mean))
    back_substitute(law.roots[now], len(law.mean), law.mean)
    for i in range(len(law.mean)):
        chain.theta[law.order[i]] = law.mean[i]
    refresh(target, chain)
    return acceptance(log_ratio + _remainder(target, chain, law, False))


@routine
def _update(
    target: ShrinkageTarget, moves: PrecisionMoves, chain: ShrinkageChain, law: Quadratic
) -> None:
    copy(chain.theta, moves.before[0])
    copy(chain.local_scales, moves.before[1])
    for walk in moves.walks:
        walk["before"] = walk["direction"]
    chance = _propose(target, moves, chain, law)
    moves.tally[0] += chance
    moves.tally[1] += 1
    if uniform(chain.stream) >= chance:
        copy(moves.before[0], chain.theta)
        copy(moves.before[1, : len(law.order)], chain.local_scales)
        for walk in moves.walks:
            walk["direction"] = -walk["before"]
        refresh(target, chain)


@kernel
def advance_by_precision(
    target: ShrinkageTarget, moves: ShrinkageMoves, chain: ShrinkageChain, thin: int, out: Floats,
    own: PrecisionMoves, law: Quadratic, rate: float,
) -> None:  # fmt: skip
    """`advance`, with an update after this share of the iterations."""
    refresh(target, chain)
    for draw in range(len(out)):
        for _ in range(thin):
            iterate(target, moves, chain)
            if uniform(chain.stream) < rate:
                _update(target, own, chain, law)
        copy(chain.theta, out[draw])
