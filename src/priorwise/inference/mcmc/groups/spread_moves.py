"""Metropolis moves of the spreads, partially non-centred (Papaspiliopoulos, Roberts, Sköld 2007).

The effects keep their position ξ = L'(u - mean) under their conditional normal law. As far as that
is right they are integrated out, so neither a tiny spread nor a huge one makes a funnel. Under a
link the coefficients depend on a spread too, as when a wider one needs a lower intercept to give
the same rate, and they follow it along a line that warm-up finds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import SCALES, decide, propose_scalar
from priorwise.inference.mcmc.groups.nested_cholesky import Nest, convert, factorise, scatter
from priorwise.inference.mcmc.groups.target import (
    DIRECTION,
    ETA,
    GRADIENTS,
    POSITION,
    SPARE,
    TRIAL,
    GroupChain,
    GroupTarget,
    clear,
    copy,
    evaluate,
    gather,
)
from priorwise.inference.target.density import Target, log_density
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import acceptance, normal_pair, uniform
from priorwise.numerics.tables import look_up

_FOLLOWED = 0.85  # the share of moves in which the coefficients follow, which a spike forbids


class Followers(NamedTuple):
    """How the core's θ follows each term's spread."""

    prior: Target  # the core's, with no rows
    component: Integers
    shares: Floats  # of each term's moves in which it does
    slopes: Floats  # (terms, len(θ)), for a unit of the spread itself
    drifts: Floats  # (terms, rows): the same in eta
    work: Floats  # (2, len(θ))


def make_followers(core: Problem, slopes: Floats) -> Followers:
    """From slopes (terms, coefficients) of the coefficients as they are reported."""
    target, moves = core.target, core.from_model(slopes, np.zeros((len(slopes), len(core.place))))
    prior = target.priors_alone()._replace(scales=target.scales[:0])
    component, drifts = np.zeros(len(target.sites), np.int64), core.contributions(moves).sum(axis=1)
    shares = np.where(slopes.any(axis=1), _FOLLOWED, 0.0)
    return Followers(prior, component, shares, moves, drifts, np.zeros((2, moves.shape[1])))


@routine
def _log_prior(target: GroupTarget, term: int, log_spread: float) -> float:
    return look_up(target.tables[term], 0, log_spread - target.origins[term])[0]


@routine
def _half_squares(nest: Nest, own: int, effects: Floats) -> float:
    total = 0.0
    for q in range(nest.span[own, 0], nest.span[own, 1]):
        total += 0.5 * effects[q] ** 2
    return total


@routine
def _gradients(target: GroupTarget, rest: Floats) -> None:
    """Fill GRADIENTS with the expansion's gradient by the nest's effects, where they are zero."""
    nest, slope, gradients = target.nest, target.points[1, SPARE], target.by_level[GRADIENTS]
    for i in range(len(rest)):
        slope[i] = target.gradient[i] - target.curvature[i] * (rest[i] - target.centre[i])
    clear(gradients)
    for own in range(len(nest.terms)):
        gather(nest.level[own], nest.value[own], slope, gradients)


@routine
def _factorise(target: GroupTarget, log_scales: Floats) -> tuple[float, float]:
    error_precision = math.exp(-2 * target.power * log_scales[0])
    return factorise(target.nest, error_precision, target.by_level[GRADIENTS], log_scales)


@routine
def _log_joint(target: GroupTarget, effects: Floats, point: Floats, log_scales: Floats) -> float:
    value, nest = evaluate(target, log_scales[0], point), target.nest
    for own in range(len(nest.terms)):
        value -= math.exp(-2 * log_scales[nest.scale[own]]) * _half_squares(nest, own, effects)
    return value


@routine
def _try_spread(target: GroupTarget, rest: Floats, log_scales: Floats) -> float:
    """The log density of these spreads: marginal if the law is exact, else with the position.

    The latter leaves the effects in TRIAL, and their point in the proposal's.
    """
    nest, work, trial = target.nest, target.by_level, target.points[1]
    volume, fit = _factorise(target, log_scales)
    if target.exact:
        return volume + fit
    convert(nest, work[POSITION], work[TRIAL], True)
    copy(rest, trial[ETA])
    scatter(nest, len(nest.terms), 1.0, work[TRIAL], trial[ETA])
    return volume + _log_joint(target, work[TRIAL], trial, log_scales)


@routine
def _follow(
    target: GroupTarget, followers: Followers, chain: GroupChain, term: int, old: float, new: float
) -> float:
    """Propose θ, in the work's first row, and the rest of eta. Returns the log prior's gain."""
    moved, gradient, rest = followers.work[0], followers.work[1], target.points[1, DIRECTION]
    change = (math.exp(new) - math.exp(old)) * (uniform(chain.stream) < followers.shares[term])
    for i in range(len(moved)):
        moved[i] = chain.theta[i] + change * followers.slopes[term, i]
    for i in range(len(rest)):
        rest[i] = chain.eta[i] + change * followers.drifts[term, i]
    _gradients(target, rest)
    if change == 0:
        return 0.0
    before = log_density(followers.prior, chain.theta, followers.component, gradient)
    return log_density(followers.prior, moved, followers.component, gradient) - before


@routine
def move_non_centred(target: GroupTarget, followers: Followers, chain: GroupChain) -> None:
    """Move the spreads. Leaves the nest factored for them and, unless `exact`, the point filled."""
    nest, log_scales, work, point = target.nest, chain.scales[0], target.by_level, target.points[0]
    stream, rest = chain.stream, target.points[1, DIRECTION]
    _gradients(target, chain.eta)
    value, fit = _factorise(target, log_scales)
    if not target.exact:
        copy(chain.effects, work[TRIAL])
        convert(nest, work[POSITION], chain.effects, False)
    value += fit if target.exact else _log_joint(target, chain.effects, point, log_scales)
    for attempt in range((2 + target.exact) * len(nest.terms)):
        term, index = nest.terms[attempt % len(nest.terms)], nest.scale[attempt % len(nest.terms)]
        if math.isnan(target.origins[term]):
            continue
        old, walk = log_scales[index], uniform(stream) < target.proposals[term]["walk_rate"]
        log_ratio = propose_scalar(target.proposals, term, walk, stream, chain.scales)
        log_ratio += _log_prior(target, term, log_scales[index]) - _log_prior(target, term, old)
        if not target.exact:
            log_ratio += _follow(target, followers, chain, term, old, log_scales[index])
        proposed = _try_spread(target, rest, log_scales)
        if not decide(target.tally, SCALES + 2 * term + walk, proposed - value + log_ratio, stream):
            log_scales[index] = old
            continue
        value = proposed
        if not target.exact:
            copy(work[TRIAL], chain.effects)
            copy(rest, chain.eta)
            copy(followers.work[0], chain.theta)
            for kept in range(SPARE):
                copy(target.points[1, kept], point[kept])
    _factorise(target, log_scales)


@routine
def move_centred(target: GroupTarget, chain: GroupChain, own: int) -> None:
    """Move a spread given its effects, which is free and helps where the normal law is poor."""
    nest, log_scales, stream = target.nest, chain.scales[0], chain.stream
    term, index, count = nest.terms[own], nest.scale[own], nest.span[own, 1] - nest.span[own, 0]
    half_squares, value = _half_squares(nest, own, chain.effects), -math.inf
    for attempt in range(0 if math.isnan(target.origins[term]) else 5):
        s = log_scales[index] + (attempt > 0) * 1.7 / math.sqrt(count) * normal_pair(stream)[0]
        proposed = _log_prior(target, term, s) - count * s - half_squares * math.exp(-2 * s)
        if uniform(stream) < acceptance(proposed - value):
            log_scales[index], value = s, proposed
