"""One chain's iterations of Metropolis within Gibbs (Tierney 1994), on p(β, λ, τ, sigma | y):

a sweep of single sites, moves of pairs, a block move, and moves of the scales.
"""

from __future__ import annotations

from typing import NamedTuple

from priorwise.inference.mcmc.shrinkage.block_moves import move_block
from priorwise.inference.mcmc.shrinkage.candidates import choose, list_site
from priorwise.inference.mcmc.shrinkage.pair_moves import swap, trade
from priorwise.inference.mcmc.shrinkage.scale_moves import move_scale
from priorwise.inference.mcmc.shrinkage.single_site import stretch, sweep, walk_local_scales
from priorwise.inference.mcmc.shrinkage.state import refresh, weigh_site
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine, shared
from priorwise.numerics.streams import uniform
from priorwise.numerics.vectors import copy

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
    sweep_rate: float  # and that have a sweep and swaps. The others only walk each λ


class Run(NamedTuple):
    """The arguments of `advance`."""

    target: ShrinkageTarget
    moves: ShrinkageMoves
    chain: ShrinkageChain
    thin: int
    out: Floats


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


@shared
def iterate(target: ShrinkageTarget, moves: ShrinkageMoves, chain: ShrinkageChain) -> None:
    """It draws the sites' components first, so other updates may have moved θ without them."""
    _draw_components(target, chain)
    if uniform(chain.stream) < moves.sweep_rate:
        sweep(target, chain, moves.order)
        swap(target, chain, moves.swaps, moves.bar)
    else:
        walk_local_scales(target, chain)
    stretch(target, chain, moves.bounded)
    trade(target, chain, moves.trades)
    if uniform(chain.stream) < moves.block_rate:
        move_block(target, chain, moves.bar)
    _move_scales(target, chain)


@kernel
def advance(
    target: ShrinkageTarget, moves: ShrinkageMoves, chain: ShrinkageChain, thin: int, out: Floats
) -> None:
    """Fill `out` (draws, len(θ)), with `thin` iterations for each draw."""
    for iteration in range(len(out) * thin):
        if iteration % _REFRESH == 0:
            refresh(target, chain)
        iterate(target, moves, chain)
        if (iteration + 1) % thin == 0:
            copy(chain.theta, out[iteration // thin])
