"""Metropolis-adjusted Langevin steps (Roberts and Tweedie 1996) of a level and its descendants.

In units of one conditional sd a step is gradient + noise, which is exact for a normal law.
"""

from __future__ import annotations

import math

from priorwise.inference.mcmc.groups.effect_priors import CHAIN, LEFT
from priorwise.inference.mcmc.groups.nested_cholesky import scatter
from priorwise.inference.mcmc.groups.target import (
    BACK,
    DENSITY,
    DIRECTION,
    ETA,
    FORCE,
    GAIN,
    POSITION,
    SLOPE,
    SPARE,
    STEP,
    TRIAL,
    GroupChain,
    GroupTarget,
    clear,
    evaluate,
    gather,
)
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import acceptance, fill_normal, uniform

_WALKS = 0.15  # the share of a level's steps that are blind, to leave a stiff tail or a minor mode
_STRONGEST = 4.0  # force on a level, in standard deviations


@routine
def _aim(target: GroupTarget, chain: GroupChain, own: int) -> None:
    """The line on which each level of one term moves with its descendants, in units of one sd.

    Its direction is left in TRIAL and by row. The prior on it is GAIN x - BACK x² / 2.
    """
    nest, work = target.nest, target.by_level
    for row in (TRIAL, GAIN, BACK):
        clear(work[row])
    for place in range(own, -1, -1):
        slopes = nest.priors.tables[CHAIN, place]
        precision, end = 1 / slopes[place], place + nest.priors.layout[LEFT, place]
        for q in range(nest.span[place, 0], nest.span[place, 1]):
            move = 1 / math.sqrt(nest.factor[own, q]) if place == own else 0.0
            for later in range(place + 1, own + 1):
                move -= nest.factor[later, q] * work[TRIAL, nest.ancestor[later, q]]
            work[TRIAL, q], effect = move, chain.effects[q]
            for later in range(place + 1, end):  # the prior sees what its regression leaves
                move -= slopes[later] * work[TRIAL, nest.ancestor[later, q]]
                effect -= slopes[later] * chain.effects[nest.ancestor[later, q]]
            work[GAIN, nest.ancestor[own, q]] -= precision * move * effect
            work[BACK, nest.ancestor[own, q]] += precision * move * move
    clear(target.points[0, DIRECTION])
    scatter(nest, own + 1, 1.0, work[TRIAL], target.points[0, DIRECTION])


@routine
def _propose_steps(target: GroupTarget, chain: GroupChain, own: int) -> None:
    """Draw each level's step. POSITION gets a Newton step's noise, and NaN marks a blind one."""
    nest, work, stream = target.nest, target.by_level, chain.stream
    first, end = nest.span[own, 0], nest.span[own, 1]
    sd = math.sqrt(nest.priors.tables[CHAIN, own, own])
    fill_normal(stream, work[POSITION, first:], end - first)
    for q in range(first, end):
        force, noise, kind = work[FORCE, q] + work[GAIN, q], work[POSITION, q], uniform(stream)
        work[STEP, q] = min(max(force, -_STRONGEST), _STRONGEST) + noise
        if kind < _WALKS:  # anything from the level's own sd to the prior's
            work[STEP, q] = 2 * noise * (sd * math.sqrt(nest.factor[own, q])) ** (kind / _WALKS)
            work[POSITION, q] = math.nan
        work[FORCE, q] = work[GAIN, q] - work[BACK, q] * work[STEP, q]
        work[GAIN, q] = work[STEP, q] * (work[GAIN, q] - 0.5 * work[BACK, q] * work[STEP, q])


@routine
def move_levels(target: GroupTarget, chain: GroupChain, own: int) -> None:
    """A Metropolis step for every level of one term, all from one pass over the rows."""
    work, point, trial = target.by_level, target.points[0], target.points[1]
    nest, direction, step, gain = target.nest, point[DIRECTION], work[STEP], work[GAIN]
    level = nest.level[own]
    _aim(target, chain, own)
    clear(work[FORCE])
    gather(level, direction, point[SLOPE], work[FORCE])
    _propose_steps(target, chain, own)
    eta, moved_eta = point[ETA], trial[ETA]
    for i in range(len(level)):
        moved_eta[i] = eta[i] + step[level[i]] * direction[i]
    evaluate(target, chain.scales[0, 0], trial)
    for i in range(len(level)):
        gain[level[i]] += trial[DENSITY, i] - point[DENSITY, i]
        work[FORCE, level[i]] += direction[i] * trial[SLOPE, i]
    for q in range(nest.span[own, 0], nest.span[own, 1]):
        if not math.isnan(work[POSITION, q]):
            noise_back = step[q] + min(max(work[FORCE, q], -_STRONGEST), _STRONGEST)
            gain[q] += 0.5 * (work[POSITION, q] ** 2 - noise_back**2)
        if uniform(chain.stream) >= acceptance(gain[q]):
            step[q] = 0.0
    for i in range(len(level) if own + 1 < len(nest.terms) else 0):  # for the next term
        if step[level[i]] != 0:
            for row in range(SPARE):
                point[row, i] = trial[row, i]
    for moved in range(own + 1):
        for q in range(nest.span[moved, 0], nest.span[moved, 1]):
            chain.effects[q] += step[nest.ancestor[own, q]] * work[TRIAL, q]
