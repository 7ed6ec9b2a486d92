"""A proposal for τ and the members' λ under the rows' expansion, and then for all coefficients.

Each move leaves the posterior under that expansion invariant, and their order is as likely as its
reverse. So one Metropolis test on what the expansion leaves out covers them all.
"""

from __future__ import annotations

import math

import numpy as np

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
from priorwise.inference.mcmc.shrinkage.state import predict, reweigh, site_stretch
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.inference.target.parts import look_up_site
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.foreign import PROJECT, multiply
from priorwise.numerics.streams import acceptance, fill_normal, normal_pair, uniform
from priorwise.numerics.tables import look_up

_SPREAD = 0.3  # of a step's size about its mean (Yang and Rodríguez 2013)
_WALK_FIELDS = "step", "yielding", "accepted", "tried"  # the second is 1 if large λ give way to it
WALK = np.dtype([("scale", np.int64), *((name, float) for name in _WALK_FIELDS)])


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
        value += look_up_site(dense.tables, dense.sites[s]["table"], dense.sites[s]["compound"], z)[
            0
        ]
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
    """A random walk of one log scale. Returns the log mass, and whether it is now `root`'s."""
    walk, noise = (
        moves.walks[int(uniform(chain.stream) * len(moves.walks))],
        normal_pair(chain.stream),
    )
    step = math.copysign(walk["step"], noise[0]) * (1 + _SPREAD * noise[1])
    log_ratio = _shift(target, moves, chain, law, first, walk, step)
    proposed = factorise(target, chain, law, root)
    walk["tried"] += 1
    if uniform(chain.stream) < acceptance(log_ratio + proposed - log_mass):
        walk["accepted"] += 1
        return proposed, True
    _shift(target, moves, chain, law, first, walk, -step)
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
    count, members_turn = draw_members(moves, chain, law), int(2 * uniform(chain.stream))
    _follow_offset(target, chain, law)
    log_mass = factorise(target, chain, law, law.roots[now])
    for turn in range(2):
        if log_mass == -math.inf:
            break
        if turn == members_turn and count:
            log_ratio -= log_mass + move_members(target, moves, chain, law, count, law.roots[now])
            log_mass = factorise(target, chain, law, law.roots[now])
            log_ratio += log_mass  # which leaves only the updates' rounding
        elif turn != members_turn and len(moves.walks):
            first, spare = len(law.order) - count, law.roots[1 - now]
            log_mass, moved = _move_scale(target, moves, chain, law, first, log_mass, spare)
            now = 1 - now if moved else now
    if log_mass == -math.inf:
        return 0.0
    fill_normal(chain.stream, law.mean, len(law.mean))
    back_substitute(law.roots[now], len(law.mean), law.mean)
    for i in range(len(law.mean)):
        chain.theta[law.order[i]] = law.mean[i]
    return acceptance(log_ratio + _remainder(target, chain, law))
