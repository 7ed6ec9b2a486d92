"""One chain's moves of a nest's effects and spreads, given everything else.

A spread moves with the effects carried along at their position under the nest's normal law. As far
as that law is right they are integrated out, so neither a tiny spread nor a huge one makes a
funnel. Then the effects are renewed: drawn from the law if it is exact, and otherwise level by
level, each with its descendants, by Metropolis steps on the true likelihood.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from priorwise.inference.groups.nests import Nest, Terms, factorise, locate, standardise
from priorwise.inference.sampling.density import FREQUENCY, RESPONSE, SIZE, Records
from priorwise.inference.sampling.jumps import SCALES, propose_scalar
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.foreign import call
from priorwise.numerics.streams import Stream, acceptance, fill_normal, normal_pair, uniform
from priorwise.numerics.tables import look_up

ETA, DENSITY, SLOPE = range(3)  # the rows of a point
SPARE, DIRECTION = 3, 4
PULLS, POSITION, TRIAL, STEP, FORCE, BACK, GAIN = range(7)  # the rows of Setting.by_level
_WALKS = 0.15  # the share of a level's steps that are blind, to leave a stiff tail or a minor mode
_STRONGEST = 4.0  # force on a level, in standard deviations


class Setting(NamedTuple):
    """The likelihood, its stand-in, the spreads' priors and proposals, and room to work."""

    likelihood: int  # the address of the family's kernel
    rows: Floats  # as in a target
    tables: Floats  # the family's options come first
    power: float
    centre: Floats  # the stand-in's slope is (pull - weight (eta - centre)) / sigma ** (2 power)
    pull: Floats
    weight: Floats
    priors: Records  # a table for each term's log spread; its start is -1 if the spread is known
    proposals: Records
    tally: Floats  # as in a dense chain
    sums: Floats  # (4, rows): of x, x², s and x s, for x = eta - centre and the slope s
    points: Floats  # (2, 5, rows): the chain's, and a proposal
    by_level: Floats


@routine
def _evaluate(setting: Setting, log_sigma: float, point: Floats) -> float:
    """Fill a point from its eta, and return the log likelihood."""
    rows, density, slope = setting.rows, point[DENSITY], point[SLOPE]
    given = (len(density), point[ETA], rows[RESPONSE], rows[SIZE], log_sigma, setting.tables)
    call(setting.likelihood, (*given, density, slope, point[SPARE]))
    total, frequency = 0.0, rows[FREQUENCY]
    for i in range(len(density)):
        density[i] *= frequency[i]
        slope[i] *= frequency[i]
        total += density[i]
    return total


@routine
def _copy(source: Floats, into: Floats) -> None:
    for i in range(len(source)):
        into[i] = source[i]


@routine
def _clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@routine
def _spread(terms: Terms, members: Integers, sign: float, effects: Floats, out: Floats) -> None:
    """out += sign × Z effects."""
    for term in members:
        level, value = terms.level[term], terms.value[term]
        for i in range(len(out)):
            out[i] += sign * value[i] * effects[level[i]]


@routine
def _gather(level: Integers, first: Floats, second: Floats, out: Floats) -> None:
    """Add the rows' products to their levels."""
    for i in range(len(level)):
        out[level[i]] += first[i] * second[i]


@routine
def _log_prior(setting: Setting, term: int, log_spread: float) -> float:
    prior = setting.priors[term]
    return look_up(setting.tables, prior["table"], log_spread - prior["centre"])[0]


@routine
def _sum_of_squares(terms: Terms, term: int, effects: Floats) -> float:
    total = 0.0
    for q in range(terms.starts[term], terms.starts[term + 1]):
        total += effects[q] ** 2
    return total


@routine
def _score(
    terms: Terms, nest: Nest, setting: Setting, exact: bool, rest: Floats, log_scales: Floats
) -> float:
    """The log density of the spreads and the position, less the spreads' priors.

    Unless the law is exact, this leaves the effects in TRIAL and their point in the proposal's.
    """
    work, trial = setting.by_level, setting.points[1]
    stiffness = math.exp(-2 * setting.power * log_scales[0])
    volume, fit = factorise(terms, nest, stiffness, work[PULLS], log_scales)
    if exact:
        return volume + fit
    locate(terms, nest, work[POSITION], work[TRIAL])
    _copy(rest, trial[ETA])
    _spread(terms, nest.terms, 1.0, work[TRIAL], trial[ETA])
    return volume + _log_joint(terms, nest, setting, work[TRIAL], trial, log_scales)


@routine
def _log_joint(
    terms: Terms, nest: Nest, setting: Setting, effects: Floats, point: Floats, log_scales: Floats
) -> float:
    value = _evaluate(setting, log_scales[0], point)
    for term in nest.terms:
        precision = math.exp(-2 * log_scales[terms.scale[term]])
        value -= 0.5 * precision * _sum_of_squares(terms, term, effects)
    return value


@routine
def _move_spreads(
    terms: Terms,
    nest: Nest,
    setting: Setting,
    exact: bool,
    stream: Stream,
    effects: Floats,
    rest: Floats,
    scales: Floats,
) -> None:
    """Move each spread with the effects in tow. Leaves the nest factored for the new ones."""
    log_scales, work, point = scales[0], setting.by_level, setting.points[0]
    stiffness = math.exp(-2 * setting.power * log_scales[0])
    value, fit = factorise(terms, nest, stiffness, work[PULLS], log_scales)
    standardise(terms, nest, effects, work[POSITION])
    value += fit if exact else _log_joint(terms, nest, setting, effects, point, log_scales)
    for attempt in range((4 if exact else 2) * len(nest.terms)):
        term = nest.terms[attempt % len(nest.terms)]
        if setting.priors[term]["table"] < 0:
            continue
        index, walk = terms.scale[term], uniform(stream) < setting.proposals[term]["wander"]
        old = log_scales[index]
        log_ratio = propose_scalar(setting.proposals, term, walk, stream, scales)
        log_ratio += _log_prior(setting, term, log_scales[index]) - _log_prior(setting, term, old)
        proposed = _score(terms, nest, setting, exact, rest, log_scales)
        chance = acceptance(proposed - value + log_ratio)
        setting.tally[SCALES + 2 * term + walk, 0] += chance
        setting.tally[SCALES + 2 * term + walk, 1] += 1
        if uniform(stream) >= chance:
            log_scales[index] = old
            continue
        value = proposed
        if not exact:
            _copy(work[TRIAL], effects)
            for row in range(SPARE):
                _copy(setting.points[1, row], point[row])
    factorise(terms, nest, stiffness, work[PULLS], log_scales)


@routine
def _aim(
    terms: Terms, nest: Nest, setting: Setting, own: int, effects: Floats, log_scales: Floats
) -> None:
    """The line on which each level of one term moves with its descendants, in units of one sd.

    Its direction is left in TRIAL and by row. The prior on it is GAIN x - BACK x² / 2.
    """
    work = setting.by_level
    for row in (TRIAL, GAIN, BACK):
        _clear(work[row])
    for place in range(own, -1, -1):
        term = nest.terms[place]
        precision = math.exp(-2 * log_scales[terms.scale[term]])
        for q in range(terms.starts[term], terms.starts[term + 1]):
            move = 1 / math.sqrt(nest.factor[q, own]) if place == own else 0.0
            for later in range(place + 1, own + 1):
                move -= nest.factor[q, later] * work[TRIAL, nest.ancestor[q, later]]
            work[TRIAL, q] = move
            work[GAIN, nest.ancestor[q, own]] -= precision * move * effects[q]
            work[BACK, nest.ancestor[q, own]] += precision * move * move
    _clear(setting.points[0, DIRECTION])
    _spread(terms, nest.terms[: own + 1], 1.0, work[TRIAL], setting.points[0, DIRECTION])


@routine
def _propose_steps(
    terms: Terms, nest: Nest, setting: Setting, own: int, stream: Stream, log_scales: Floats
) -> None:
    """Draw each level's step. POSITION gets a Newton step's noise, and NaN marks a blind one."""
    work, term = setting.by_level, nest.terms[own]
    sd = math.exp(log_scales[terms.scale[term]])
    fill_normal(
        stream, work[POSITION, terms.starts[term] :], terms.starts[term + 1] - terms.starts[term]
    )
    for q in range(terms.starts[term], terms.starts[term + 1]):
        force, noise, kind = work[FORCE, q] + work[GAIN, q], work[POSITION, q], uniform(stream)
        work[STEP, q] = min(max(force, -_STRONGEST), _STRONGEST) + noise
        if kind < _WALKS:  # anything from the level's own sd to the prior's
            work[STEP, q] = 2 * noise * (sd * math.sqrt(nest.factor[q, own])) ** (kind / _WALKS)
            work[POSITION, q] = math.nan
        work[FORCE, q] = work[GAIN, q] - work[BACK, q] * work[STEP, q]
        work[GAIN, q] = work[STEP, q] * (work[GAIN, q] - 0.5 * work[BACK, q] * work[STEP, q])


@routine
def _renew(
    terms: Terms,
    nest: Nest,
    setting: Setting,
    own: int,
    stream: Stream,
    effects: Floats,
    log_scales: Floats,
) -> None:
    """A Metropolis step for every level of one term, all from one pass over the rows."""
    work, point, trial = setting.by_level, setting.points[0], setting.points[1]
    term, direction, step, gain = nest.terms[own], point[DIRECTION], work[STEP], work[GAIN]
    level = terms.level[term]
    _aim(terms, nest, setting, own, effects, log_scales)
    _clear(work[FORCE])
    _gather(level, direction, point[SLOPE], work[FORCE])
    _propose_steps(terms, nest, setting, own, stream, log_scales)
    for i in range(len(level)):
        trial[ETA, i] = point[ETA, i] + step[level[i]] * direction[i]
    _evaluate(setting, log_scales[0], trial)
    for i in range(len(level)):
        gain[level[i]] += trial[DENSITY, i] - point[DENSITY, i]
        work[FORCE, level[i]] += direction[i] * trial[SLOPE, i]
    for q in range(terms.starts[term], terms.starts[term + 1]):
        if not math.isnan(work[POSITION, q]):
            noise_back = step[q] + min(max(work[FORCE, q], -_STRONGEST), _STRONGEST)
            gain[q] += 0.5 * (work[POSITION, q] ** 2 - noise_back**2)
        if uniform(stream) >= acceptance(gain[q]):
            step[q] = 0.0
    for i in range(len(level)):
        if step[level[i]] != 0:
            for row in range(SPARE):
                point[row, i] = trial[row, i]
    for moved in nest.terms[: own + 1]:
        for q in range(terms.starts[moved], terms.starts[moved + 1]):
            effects[q] += step[nest.ancestor[q, own]] * work[TRIAL, q]


@routine
def _move_centred(
    terms: Terms, setting: Setting, term: int, stream: Stream, effects: Floats, log_scales: Floats
) -> None:
    """Move a spread given its effects, which is free and helps where the normal law is poor."""
    count, index = terms.starts[term + 1] - terms.starts[term], terms.scale[term]
    half_squares, value = 0.5 * _sum_of_squares(terms, term, effects), -math.inf
    for attempt in range(5 if setting.priors[term]["table"] >= 0 else 0):
        s = log_scales[index] + (attempt > 0) * 1.7 / math.sqrt(count) * normal_pair(stream)[0]
        proposed = _log_prior(setting, term, s) - count * s - half_squares * math.exp(-2 * s)
        if uniform(stream) < acceptance(proposed - value):
            log_scales[index], value = s, proposed


@routine
def _accumulate(setting: Setting, log_sigma: float) -> None:
    point, sums, unit = setting.points[0], setting.sums, math.exp(2 * setting.power * log_sigma)
    for i in range(len(setting.centre)):
        x, slope = point[ETA, i] - setting.centre[i], unit * point[SLOPE, i]
        sums[0, i] += x
        sums[1, i] += x * x
        sums[2, i] += slope
        sums[3, i] += x * slope


@kernel
def advance(
    terms: Terms,
    nest: Nest,
    setting: Setting,
    exact: bool,
    stream: Stream,
    effects: Floats,
    eta: Floats,
    scales: Floats,
) -> None:
    """Update one chain's effects, eta and log scales (1, scales) in place.

    With `exact`, the stand-in is taken for the likelihood.
    """
    work, point, residual = setting.by_level, setting.points[0], setting.points[1, SPARE]
    _copy(eta, point[ETA])
    _copy(effects, work[TRIAL])
    _spread(terms, nest.terms, -1.0, effects, eta)
    for i in range(len(eta)):
        residual[i] = setting.pull[i] - setting.weight[i] * (eta[i] - setting.centre[i])
    _clear(work[PULLS])
    for term in nest.terms:
        _gather(terms.level[term], terms.value[term], residual, work[PULLS])
    _move_spreads(terms, nest, setting, exact, stream, effects, eta, scales)
    if exact:
        fill_normal(stream, work[POSITION], len(effects))
        locate(terms, nest, work[POSITION], effects)
    else:
        for own in range(len(nest.terms)):
            _renew(terms, nest, setting, own, stream, effects, scales[0])
        for term in nest.terms:
            _move_centred(terms, setting, term, stream, effects, scales[0])
        _accumulate(setting, scales[0, 0])
    _spread(terms, nest.terms, 1.0, effects, eta)
