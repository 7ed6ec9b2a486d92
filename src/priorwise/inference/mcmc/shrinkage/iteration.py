"""One chain's iterations of Metropolis within Gibbs (Tierney 1994), on p(β, λ, τ, sigma | y):

a sweep of single sites, moves of pairs, a block move, and moves of the scales.
"""

from __future__ import annotations

from typing import NamedTuple

from priorwise.inference.mcmc.shrinkage.block_moves import move_block
from priorwise.inference.mcmc.shrinkage.candidates import choose, list_site
from priorwise.inference.mcmc.shrinkage.pair_moves import swap, trade
from priorwise.inference.mcmc.shrinkage.scale_moves import move_scale
from priorwise.inference.mcmc.shrinkage.single_site import stretch, sweep
from priorwise.inference.mcmc.shrinkage.state import predict, reweigh, weigh_site
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.streams import uniform

_RARE = 0.25  # the share of iterations with a scale move that seldom helps
_PINNED = 1e300  # a curvature under which a value cannot move
_REFRESH = 16  # iterations, after which eta is cleared of rounding


class ShrinkageMoves(NamedTuple):
    """The moves of one iteration."""

    order: Integers  # of the sweep; a column may come several times
    bounded: Integers  # columns, each as often as it is to be stretched
    swaps: Records
    trades: Records
    bar: float  # see `block_moves`
    block_rate: float  # the share of iterations that have a block move


@routine
def _draw_components(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    """Each site's component, given its value."""
    for s in range(len(target.dense.sites)):
        count, z = list_site(target, chain, s, 0), chain.eta[len(target.curvature) + s]
        weigh_site(target, chain, s, choose(chain.candidates[:count], _PINNED, z, chain.stream))


@routine
def _move_scales(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    moves, sigma = target.scale_moves, target.dense.sigma
    for m in range(len(moves)):
        # Where sigma has a balanced move, which comes last, that does most of the work.
        second = m < len(moves) - 1 and moves[m, sigma] == moves[-1, sigma] == 1
        if second and uniform(chain.stream) > _RARE:
            continue
        move_scale(target, chain, moves[m], 0.1 + 0.9 * uniform(chain.stream) ** 2)
        if not (target.normal or moves[m, sigma]):  # separated rows let all grow at once
            move_scale(target, chain, moves[m], 0.0)


@kernel
def advance(
    target: ShrinkageTarget, moves: ShrinkageMoves, chain: ShrinkageChain, thin: int, out: Floats
) -> None:
    """Fill `out` (draws, len(θ)), with `thin` iterations for each draw."""
    for iteration in range(len(out) * thin):
        if iteration % _REFRESH == 0:
            predict(target, chain)
            reweigh(target, chain)
        _draw_components(target, chain)
        sweep(target, chain, moves.order)
        stretch(target, chain, moves.bounded)
        swap(target, chain, moves.swaps, moves.bar)
        trade(target, chain, moves.trades)
        if uniform(chain.stream) < moves.block_rate:
            move_block(target, chain, moves.bar)
        _move_scales(target, chain)
        if (iteration + 1) % thin == 0:
            row = out[iteration // thin]
            for i in range(len(row)):
                row[i] = chain.theta[i]
