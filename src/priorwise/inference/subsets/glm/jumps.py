"""Reversible jumps (Green 1995) on the model, its coefficients and g, with the true likelihood.

A column enters with a proposed coefficient, and the others shift so as to stay at the same place
in a fixed normal approximation. That is a shear, whose Jacobian is 1. The approximation screens
each jump before the rows are read, by bounded delayed acceptance (Banterle et al. 2019).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.subsets import moves
from priorwise.inference.subsets.glm import newton
from priorwise.inference.subsets.glm.newton import FACTORISED, SIZE, Regression, Workspace
from priorwise.inference.subsets.moves import NO, NONE, YES, SubsetChain, SubsetTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.streams import Stream, fill_normal, normal_pair, uniform
from priorwise.numerics.tables import look_up
from priorwise.numerics.vectors import copy

# A chain's `values`, around the log target at `moves.DENSITY`. The coefficients follow them.
POINT, LIKELIHOOD, ERROR = moves.LOG_SCALE, moves.SQUARES, moves.RATIO
_LEAPS = 3
WIDE = 4  # columns of a term, from which it enters seldom unless its jumps are made to suit it
_SQUARES = 3.0  # about what each column of a doubtful term adds to θ'Iθ


class Jumps(NamedTuple):
    """What the moves need beside the rows and the model space."""

    g: Floats  # evenly spaced in its logarithm
    log_mass: Floats
    usual_g: float
    belief_of: Integers  # each column's, or -1
    beliefs: Records
    tables: Floats
    separated: bool  # whether the largest model is
    screen: float  # the most nats that the approximation may count for; 0 if it is poor
    stream: Stream


@routine
def _push(work: Workspace, column: int) -> None:
    work.order[work.counts[SIZE]] = column
    work.counts[SIZE] += 1


@routine
def _remove(work: Workspace, column: int) -> None:
    """If the model has it."""
    kept = 0
    for place in range(work.counts[SIZE]):
        work.order[kept] = work.order[place]
        if work.order[place] == column:
            work.counts[FACTORISED] = min(work.counts[FACTORISED], place)
        else:
            kept += 1
    work.counts[SIZE] = kept


@routine
def _belief(jumps: Jumps, work: Workspace, column: int) -> tuple[float, float]:
    """The log density of a column's belief, and its slope."""
    if jumps.belief_of[column] < 0:
        return 0.0, 0.0
    belief = jumps.beliefs[jumps.belief_of[column]]
    z = (work.theta[column] - belief["loc"]) / belief["scale"]
    value, slope = look_up(jumps.tables, belief["table"], z)
    return value - math.log(belief["scale"]), slope / belief["scale"]


@routine
def _log_prior(
    regression: Regression, jumps: Jumps, work: Workspace, target: SubsetTarget, chain: SubsetChain
) -> float:
    total = target.log_prior[chain.counts[1]] + jumps.log_mass[int(chain.values[POINT])]
    total -= newton.prior_squares(regression, work) / (2 * work.g[0])
    total -= chain.counts[0] / 2 * math.log(2 * math.pi * work.g[0])
    for place in range(chain.counts[0]):
        total += math.log(chain.r[place, place])
    for place in range(work.counts[SIZE] if len(jumps.beliefs) else 0):
        total += _belief(jumps, work, work.order[place])[0]
    return total


@routine
def _approximate(work: Workspace) -> float:
    total = 0.0
    for place in range(work.counts[SIZE]):
        column = work.order[place]
        bend = newton.times(work.curvature, work, column)
        total += work.theta[column] * (work.linear[column] - bend / 2)
    return total


@routine
def _accept(
    regression: Regression, jumps: Jumps, work: Workspace, target: SubsetTarget,
    chain: SubsetChain, correction: float, screen: float,
) -> bool:  # fmt: skip
    """An infinite correction only brings the chain's values up to date."""
    values, prior = chain.values, _log_prior(regression, jumps, work, target, chain)
    approximation = _approximate(work)
    rest = prior + correction - values[moves.DENSITY]
    first = min(max(rest + approximation + values[ERROR], -screen), screen)
    if not math.log(uniform(jumps.stream)) < first:
        return False
    likelihood = newton.log_likelihood(regression, work)
    if not math.log(uniform(jumps.stream)) < rest + likelihood - first:
        return False
    values[moves.DENSITY], values[LIKELIHOOD] = prior + likelihood, likelihood
    values[ERROR] = likelihood - approximation
    return True


@routine
def _direct(regression: Regression, work: Workspace, column: int) -> None:
    """Put a column last, and set `step` to how the others move when it grows by 1."""
    _remove(work, column)
    _push(work, column)
    newton.factorise(regression, work)
    last = work.counts[SIZE] - 1
    for place in range(last + 1):
        work.step[place] = work.lower[last, last] if place == last else 0.0
    newton.solve_back(work)


@routine
def _line(
    regression: Regression, jumps: Jumps, work: Workspace, column: int, columns: int
) -> tuple[float, float, float, float]:
    """Along `step` from zero, the approximation's peak and sd; and the prior's centre and scale.

    The precision takes `step` to a multiple of the last axis, so of it only the ridge is left.
    """
    last, slope = work.counts[SIZE] - 1, work.linear[column]
    for place in range(last):
        other = work.order[place]
        pull = work.ridge[other] * work.theta[other] + _belief(jumps, work, other)[1]
        slope += work.step[place] * (work.linear[other] + pull)
    precision = work.lower[last, last] ** 2
    if jumps.belief_of[column] < 0:
        first, squares = 0 if columns < WIDE else last, 0.0  # a wide term's own entry will do
        for place in range(first, last + 1):
            row = regression.information[work.order[place]]
            for at in range(first, last + 1):
                squares += work.step[place] * row[work.order[at]] * work.step[at]
        return slope / precision, precision**-0.5, 0.0, math.sqrt(work.g[0] / max(squares, 1e-15))
    belief = jumps.beliefs[jumps.belief_of[column]]
    precision = max(precision - work.ridge[column], 1e-12 * precision)
    return slope / precision, precision**-0.5, belief["loc"], belief["scale"]


@routine
def _shear(
    regression: Regression, jumps: Jumps, work: Workspace, column: int, enter: bool, columns: int
) -> float:
    """Add or drop one of a term's `columns`. Returns the log density of the proposal that adds it.

    That is a normal law on the approximate posterior, with Cauchy laws on the data and the prior.
    """
    _direct(regression, work, column)
    value = work.theta[column]
    newton.take_step(work, -value)
    fit, error, loc, width = _line(regression, jumps, work, column, columns)
    believed = jumps.belief_of[column] >= 0
    share = width**2 / (width**2 + error**2) if believed else 1.0
    centre, sd = loc + share * (fit - loc), error * math.sqrt(share)
    heavy = 0.25 if believed else (0.03 if jumps.screen else 0.25) / columns
    if enter:
        law, cauchy = uniform(jumps.stream), math.tan(math.pi * (uniform(jumps.stream) - 0.5))
        value = fit + error * cauchy if law < heavy else loc + width * cauchy
        value = centre + sd * normal_pair(jumps.stream)[0] if law > 2 * heavy else value
        newton.take_step(work, value)
    else:
        _remove(work, column)
    tails = error / (error**2 + (value - fit) ** 2) + width / (width**2 + (value - loc) ** 2)
    normal = math.exp(-0.5 * ((value - centre) / sd) ** 2) / (sd * math.sqrt(2 * math.pi))
    return math.log(heavy / math.pi * tails + (1 - 2 * heavy) * normal)


@routine
def _set_g(jumps: Jumps, work: Workspace, chain: SubsetChain, point: int) -> None:
    """Separated rows give the intercept no curvature, and it then spreads as the slopes do."""
    chain.values[POINT], work.g[0], work.counts[FACTORISED] = point, jumps.g[point], 0
    work.ridge[0] = 1 / max(work.g[0], jumps.usual_g)


@routine
def _height(jumps: Jumps, point: int, columns: int, squares: float) -> float:
    """The log mass of g given so many slopes with this θ'Iθ, up to a constant."""
    g = jumps.g[point]
    return jumps.log_mass[point] - (columns * math.log(g) + squares / g) / 2


@routine
def _draw_point(jumps: Jumps, columns: int, squares: float) -> int:
    """From that law, by the largest of its log masses plus Gumbel noise."""
    best, top = newton.ZERO, -np.inf
    for point in range(len(jumps.g)):
        height = _height(jumps, point, columns, squares) - math.log(
            -math.log(uniform(jumps.stream))
        )
        if height > top:
            best, top = point, height
    return best


@routine
def _log_chance(jumps: Jumps, point: int, columns: int, squares: float) -> float:
    """That it is drawn."""
    own, total = _height(jumps, point, columns, squares), 0.0
    for other in range(len(jumps.g)):
        total += math.exp(_height(jumps, other, columns, squares) - own)
    return -math.log(total)


@routine
def _refit_g(
    regression: Regression,
    jumps: Jumps,
    work: Workspace,
    chain: SubsetChain,
    lost: int,
    gained: int,
) -> float:
    """Halfway through a jump, draw a g that suits the new model. Returns the log Hastings ratio."""
    columns, squares = chain.counts[0], newton.prior_squares(regression, work)
    old = columns + lost, squares + _SQUARES * lost
    new = columns + gained, squares + _SQUARES * gained
    before, point = int(chain.values[POINT]), _draw_point(jumps, *new)
    _set_g(jumps, work, chain, point)
    return _log_chance(jumps, before, *old) - _log_chance(jumps, point, *new)


@routine
def _exchange(
    regression: Regression, jumps: Jumps, work: Workspace, target: SubsetTarget,
    chain: SubsetChain, out: int, new: int,
) -> None:  # fmt: skip
    """Propose that one term leaves and one enters. The same term gets new coefficients."""
    copy(work.theta, work.saved)
    correction, valid, starts = 0.0, True, regression.starts
    lost = starts[out + 1] - starts[out] if out >= 0 else 0
    gained = starts[new + 1] - starts[new] if new >= 0 else 0
    before = int(chain.values[POINT])
    if out >= 0:
        for column in range(starts[out], starts[out + 1]):  # last, so that one factor serves all
            _remove(work, column)
            _push(work, column)
        for column in range(starts[out + 1] - 1, starts[out] - 1, -1):
            correction += _shear(regression, jumps, work, column, NO, lost)
        moves.place_term(target, chain, out, NO)
    if abs(gained - lost) >= WIDE:
        correction += _refit_g(regression, jumps, work, chain, lost, gained)
    if new >= 0:
        valid = moves.place_term(target, chain, new, YES)
        for column in range(starts[new], starts[new + 1] if valid else 0):
            correction -= _shear(regression, jumps, work, column, YES, gained)
    if valid and _accept(regression, jumps, work, target, chain, correction, jumps.screen):
        return
    copy(work.saved, work.theta)
    if chain.values[POINT] != before:
        _set_g(jumps, work, chain, before)
    if new >= 0:
        moves.place_term(target, chain, new, NO)
        for column in range(starts[new], starts[new + 1]):
            _remove(work, column)
    if out >= 0:
        moves.place_term(target, chain, out, YES)
        for column in range(starts[out], starts[out + 1]):
            _push(work, column)


@routine
def _leapfrog(regression: Regression, jumps: Jumps, work: Workspace, length: float) -> float:
    """A Hamiltonian trajectory, with the precision as its mass. Returns the kinetic energy lost."""
    size, momentum, lost = work.counts[SIZE], work.momentum, 0.0
    newton.factorise(regression, work)
    fill_normal(jumps.stream, momentum, size)
    for leap in range(_LEAPS + 1):
        newton.log_likelihood(regression, work)
        newton.set_gradient(regression, work)
        for place in range(size):
            column = work.order[place]
            pull = newton.times(regression.information, work, column) / work.g[0]
            work.gradient[column] += _belief(jumps, work, column)[1] - pull
        newton.solve_forward(work, work.gradient)
        for place in range(size):
            kick = work.step[place] * length * (1.0 if 0 < leap < _LEAPS else 0.5)
            lost -= kick * (momentum[place] + kick / 2)
            work.step[place] = momentum[place] = momentum[place] + kick
        if leap < _LEAPS:
            newton.solve_back(work)
            newton.take_step(work, length)
    return lost


@routine
def _rescale(
    regression: Regression, jumps: Jumps, work: Workspace, chain: SubsetChain, alone: bool
) -> float:
    """Scale √g with all the slopes, and at times the intercept. Returns the log Jacobian.

    Or scale it with one slope `alone`, as suits a column that separates only some of the rows.
    """
    before, stream, size = int(chain.values[POINT]), jumps.stream, work.counts[SIZE]
    point = before + (1 + int(10 * uniform(stream) ** 2)) * (1 if uniform(stream) < 0.5 else -1)
    if not (0 <= point < len(jumps.g) and size):
        return -np.inf
    factor, level, scaled = math.sqrt(jumps.g[point] / work.g[0]), uniform(stream) < 0.5, 0
    if alone:
        column, scaled = work.order[int(size * uniform(stream))], 1
        _set_g(jumps, work, chain, len(jumps.g) - 1)  # so that the way back has the same direction
        _direct(regression, work, column)
        newton.take_step(work, (factor - 1) * work.theta[column])
    for place in range(0 if alone else size):
        column = work.order[place]
        if jumps.belief_of[column] < 0 and (column > 0 or level):
            work.theta[column], scaled = work.theta[column] * factor, scaled + 1
    _set_g(jumps, work, chain, point)
    return scaled * math.log(factor)


@routine
def _within(
    regression: Regression, jumps: Jumps, work: Workspace, target: SubsetTarget, chain: SubsetChain
) -> None:
    """Draw g, and then move the coefficients of the model as it stands."""
    squares = newton.prior_squares(regression, work)
    _set_g(jumps, work, chain, _draw_point(jumps, chain.counts[0], squares))
    for move in range(3 if jumps.screen and not jumps.separated else 10):
        copy(work.theta, work.saved)
        point, correction = int(chain.values[POINT]), np.inf
        if move % 3 == 1:  # past the first, steps of any length, since separated rows make walls
            length = 0.6 * (0.6 if move == 1 else 0.03) ** uniform(jumps.stream)
            correction = _leapfrog(regression, jumps, work, length)
        elif move:
            correction = _rescale(regression, jumps, work, chain, move % 3 == 0)
        if not _accept(regression, jumps, work, target, chain, correction, 0.0):
            copy(work.saved, work.theta)
            _set_g(jumps, work, chain, point)


@kernel
def run_chain(
    regression: Regression, jumps: Jumps, work: Workspace, target: SubsetTarget,
    chain: SubsetChain, thin: int, out: Floats, visits: Floats,
) -> None:  # fmt: skip
    """Fill `out` with draws, each after `thin` sweeps. `work.theta` is a view of the values."""
    for draw in range(len(out)):
        moves.refactorise(target, chain)
        for _ in range(thin):
            _within(regression, jumps, work, target, chain)
            for term in range(len(chain.inside)):
                believed = target.belief_starts[term] < target.belief_starts[term + 1]
                if chain.inside[term] and (believed or not jumps.screen):
                    _exchange(regression, jumps, work, target, chain, term, term)
                for swap in range(2 if term >= target.forced else 0):
                    leaves, enters = moves.choose(target, chain, term, swap > 0)
                    if max(leaves, enters) > NONE:
                        _exchange(regression, jumps, work, target, chain, leaves, enters)
            for term in range(len(chain.inside)):
                visits[term] += chain.inside[term]
        moves.record(chain, out[draw])
