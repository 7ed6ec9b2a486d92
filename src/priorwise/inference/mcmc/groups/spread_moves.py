"""Metropolis moves of the spreads, partially non-centred (Papaspiliopoulos, Roberts, Sköld 2007).

The effects keep their position ξ = L'(u - mean) under their conditional normal law. As far as that
is right they are integrated out, so neither a tiny spread nor a huge one makes a funnel. Under a
link the coefficients depend on a spread too, as when a wider one needs a lower intercept to give
the same rate, and they follow it along a line that warm-up finds. So does a baseline hazard, which
is steeper beside a wider frailty; the effects' law then allows for that.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import SCALES, decide
from priorwise.inference.mcmc.groups.effect_priors import (
    CHAIN,
    LEFT,
    SCALE,
    chain_set,
    fill_squares,
    half_squares,
)
from priorwise.inference.mcmc.groups.nested_cholesky import convert, factorise, scatter
from priorwise.inference.mcmc.groups.set_proposals import (
    propose_along,
    remember,
    shift,
    walk_on_spread,
)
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
    evaluate,
    gather,
)
from priorwise.inference.target.density import Target, log_density
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.rows import plain
from priorwise.numerics.streams import acceptance, normal_pair, uniform
from priorwise.numerics.tables import look_up
from priorwise.numerics.vectors import copy

_FOLLOWED = 0.85  # the share of moves in which the coefficients follow, which a spike forbids


class Followers(NamedTuple):
    """How the core's θ follows each term's spread."""

    prior: Target  # the core's, with no rows
    component: Integers
    shares: Floats  # of each hyperparameter's moves in which it does
    noise: float  # θ is linear in the total sd of this and a spread
    slopes: Floats  # (hyperparameters, len(θ)), for a unit of that
    drifts: Floats  # (hyperparameters, rows): the same in eta
    ancillary: Integers  # where in θ the family's own coefficients are, if they follow
    knots: Floats  # and then some evenly spaced total sds of the one term
    expansions: Floats  # (knots, 2, rows): the rows' gradient and curvature at each
    work: Floats  # (2, len(θ))


def make_followers(core: Problem, slopes: Floats) -> Followers:
    """From slopes (hyperparameters, coefficients) of the coefficients as they are reported."""
    target, moves = core.target, core.from_model(slopes, np.zeros((len(slopes), len(core.place))))
    prior = target.priors_alone()._replace(scales=target.scales[:0])
    component = np.zeros(len(target.sites), np.int64)
    drifts = plain(core.contributions(moves)[:, 0])
    shares = np.where(slopes.any(axis=1), _FOLLOWED, 0.0)
    no_baseline = target.ancillary[:0], shares[:0], np.zeros((0, 2, 0))
    work = np.zeros((2, moves.shape[1]))
    return Followers(prior, component, shares, 0.0, moves, drifts, *no_baseline, work)


@routine
def _log_prior(target: GroupTarget, h: int, log_scales: Floats) -> float:
    """Of a hyperparameter, and of those that move with it."""
    total = 0.0
    for k in range(target.proposals[h]["first"], target.proposals[h]["end"]):
        if not math.isnan(target.origins[k]):
            value = log_scales[target.proposals[k]["column"]]
            total += look_up(target.tables[k], 0, value - target.origins[k])[0]
    return total


@inlined
def _total(followers: Followers, log_spread: float) -> float:
    return math.hypot(math.exp(log_spread), followers.noise)


@routine
def _expand_at(target: GroupTarget, followers: Followers, log_scales: Floats) -> None:
    """Interpolate the expansion between the knots, if there are any."""
    knots, nest, weight = followers.knots, target.nest, target.points[1, SPARE]
    if not len(knots):
        return
    total = _total(followers, log_scales[target.proposals[0]["column"]])
    place = min(max((total - knots[0]) / (knots[1] - knots[0]), 0.0), len(knots) - 1.0)
    k = min(int(place), len(knots) - 2)
    below, above, share = followers.expansions[k], followers.expansions[k + 1], place - k
    for i in range(len(weight)):
        target.gradient[i] = below[0, i] + share * (above[0, i] - below[0, i])
        target.curvature[i] = below[1, i] + share * (above[1, i] - below[1, i])
        weight[i] = target.curvature[i] * nest.value[0, i]
    clear(nest.information[0])
    gather(nest.level[0], nest.value[0], weight, nest.information[0])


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
    """The nest must be factored for these scales."""
    value, nest, first = evaluate(target, log_scales[0], point), target.nest, 0
    while first < len(nest.terms):
        fill_squares(nest.priors, first, nest.span, effects)
        value -= half_squares(nest.priors, first)
        first += nest.priors.layout[LEFT, first]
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
def _set_ancillary(target: GroupTarget, followers: Followers, theta: Floats) -> None:
    count = len(followers.ancillary)
    for a in range(count):
        target.others[0, target.others.shape[1] - count + a] = theta[followers.ancillary[a]]


@routine
def _follow(
    target: GroupTarget, followers: Followers, chain: GroupChain, h: int, old: float, new: float
) -> float:
    """Propose θ, in the work's first row, and the rest of eta. Returns the log prior's gain."""
    moved, gradient, rest = followers.work[0], followers.work[1], target.points[1, DIRECTION]
    change = _total(followers, new) - _total(followers, old)
    change = change if uniform(chain.stream) < followers.shares[h] else 0.0
    for i in range(len(moved)):
        moved[i] = chain.theta[i] + change * followers.slopes[h, i]
    for i in range(len(rest)):
        rest[i] = chain.eta[i] + change * followers.drifts[h, i]
    _set_ancillary(target, followers, moved)
    _expand_at(target, followers, chain.scales[0])
    _gradients(target, rest)
    if change == 0:
        return 0.0
    before = log_density(followers.prior, chain.theta, followers.component, gradient)
    return log_density(followers.prior, moved, followers.component, gradient) - before


@routine
def move_non_centred(target: GroupTarget, followers: Followers, chain: GroupChain) -> None:
    """Move the spreads. Leaves the nest factored for them and, unless `exact`, the point filled."""
    nest, log_scales, work, point = target.nest, chain.scales[0], target.by_level, target.points[0]
    stream, following = chain.stream, False
    for share in followers.shares:
        following |= share > 0
    rest = target.points[1, DIRECTION] if following else chain.eta
    _expand_at(target, followers, log_scales)
    if len(chain.eta):
        _gradients(target, chain.eta)
    value, fit = _factorise(target, log_scales)
    if not target.exact:
        copy(chain.effects, work[TRIAL])
        convert(nest, work[POSITION], chain.effects, False)
    value += fit if target.exact else _log_joint(target, chain.effects, point, log_scales)
    factored = True
    for h in target.moved:
        index = target.proposals[h]["column"]
        walk = uniform(stream) < target.proposals[h]["walk_rate"]
        old, log_ratio = log_scales[index], -_log_prior(target, h, log_scales)
        if walk and followers.noise and followers.shares[h]:  # it is then as well known at any size
            log_ratio += walk_on_spread(target.proposals, target.axes, h, stream, chain.scales)
        else:
            log_ratio += propose_along(target.proposals, target.axes, h, walk, stream, chain.scales)
        log_ratio += _log_prior(target, h, log_scales)
        if following:
            log_ratio += _follow(target, followers, chain, h, old, log_scales[index])
        proposed = _try_spread(target, rest, log_scales)
        factored = decide(target.tally, SCALES + 2 * h + walk, proposed - value + log_ratio, stream)
        if not factored:
            remember(target.proposals, h, chain.scales, True)
            _set_ancillary(target, followers, chain.theta)
            continue
        value = proposed
        if following:
            copy(rest, chain.eta)
            copy(followers.work[0], chain.theta)
        if not target.exact:
            copy(work[TRIAL], chain.effects)
            for kept in range(SPARE):
                copy(target.points[1, kept], point[kept])
    if not factored:
        _expand_at(target, followers, log_scales)
        _factorise(target, log_scales)


@routine
def _log_given_effects(target: GroupTarget, first: int, h: int, log_scales: Floats) -> float:
    """Of the hyperparameters of the set that starts at this term."""
    priors, count = target.nest.priors, target.nest.span[first, 1] - target.nest.span[first, 0]
    chain_set(priors, first, log_scales)
    value = _log_prior(target, h, log_scales) - half_squares(priors, first)
    for own in range(first, first + priors.layout[LEFT, first]):
        value -= 0.5 * count * math.log(priors.tables[CHAIN, own, own])
    return value


@routine
def move_centred(target: GroupTarget, chain: GroupChain, first: int) -> None:
    """Move a set's spreads given its effects: that is free, and helps if the normal law is poor."""
    nest, proposals = target.nest, target.proposals
    log_scales, stream = chain.scales[0], chain.stream
    start, longest = 0, 1.7 / math.sqrt(nest.span[first, 1] - nest.span[first, 0])
    while proposals[start]["column"] != nest.priors.layout[SCALE, first]:
        start += 1
    fill_squares(nest.priors, first, nest.span, chain.effects)
    value = _log_given_effects(target, first, start, log_scales)
    for h in range(start, proposals[start]["end"]):
        for _ in range(0 if math.isnan(target.origins[h]) else 4):
            remember(proposals, h, chain.scales, False)
            change = min(longest, 2.5 * proposals[h]["spread"]) * normal_pair(stream)[0]
            shift(proposals, target.axes, h, change, chain.scales)
            proposed = _log_given_effects(target, first, h, log_scales)
            if uniform(stream) < acceptance(proposed - value):
                value = proposed
            else:
                remember(proposals, h, chain.scales, True)
