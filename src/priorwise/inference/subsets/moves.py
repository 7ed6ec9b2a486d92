"""Add, delete and swap moves (Brown, Vannucci and Fearn 1998), by reversible jump (Green 1995).

The g-prior's coefficients are integrated out. With θ the believed coefficients and k the other
columns, let SS = (|y - Xθ|² + g RSS) / (1 + g) and sigma² = SS / χ. The target is then

    prior(model) p(g) (1 + g)^(-k/2) SS^(-m/2) × Π belief(θ | sigma) × chi-squared(χ; m).

The model's columns are kept as a QR factorisation, which a move updates in O(k × rows).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.subsets.space import COLLINEAR
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import inlined, kernel, routine
from priorwise.numerics.streams import Stream, uniform
from priorwise.numerics.tables import look_up
from priorwise.numerics.vectors import add, copy, dot

VALUES = 5  # that come first in a chain's `values`; θ follows
LOG_SCALE, CHI, DENSITY, SQUARES, RATIO = range(VALUES)
WORD = 32  # terms whose membership is held, as bits, by one number of a draw
BELIEF = np.dtype(
    [("loc", float), ("scale", float), ("per_sigma", int), ("term", int), ("table", int)]
)
_SMALLEST = 1e-300
NONE, _FIRST, _SECOND = -1, 0, 1
NO, YES = False, True


class SubsetTarget(NamedTuple):
    """A `Space`, laid out for the kernel."""

    columns: Floats  # the g-prior's, (columns, rows)
    starts: Integers  # term t has columns[starts[t]:starts[t + 1]]
    believed: Floats  # the other columns, then the response
    belief_starts: Integers
    beliefs: Records
    forced: int
    most_columns: int
    df: float
    log_prior: Floats
    parent_starts: Integers
    parents: Integers
    neighbours: Integers  # (terms, few): the free terms that are most like each
    tables: Floats  # the first is the prior on log √g, about `centre`
    centre: float
    learned: bool  # whether g is
    informed: bool  # False to sample the model prior alone


class SubsetChain(NamedTuple):
    """One chain's state, and its scratch arrays."""

    inside: Booleans
    children: Integers  # how many of each term's are in the model
    counts: Integers  # the g-prior's columns, and the free terms
    order: Integers  # the columns behind q
    q: Floats
    r: Floats  # transposed: r[j] holds the coordinates of column order[j]
    theta: Floats  # a view of `values`
    earlier: Floats  # θ before a move
    left: Floats  # y - Xθ
    spare: Floats  # (2, rows)
    values: Floats
    stream: Stream


@routine
def _append(target: SubsetTarget, chain: SubsetChain, column: int) -> bool:
    """Gram-Schmidt, twice if much cancels. False if the column is collinear with the others."""
    k, q, r = chain.counts[0], chain.q, chain.r
    copy(target.columns[column], q[k])
    for j in range(k):
        r[k, j] = 0.0
    length = 0.0
    for _ in range(2):
        for j in range(k):
            along = dot(q[j], q[k])
            r[k, j] += along
            add(-along, q[j], q[k])
        length = math.sqrt(dot(q[k], q[k]))
        if length > 0.3:
            break
    for row in range(q.shape[1]):
        q[k, row] *= 1 / max(length, _SMALLEST)
    r[k, k], chain.order[k], chain.counts[0] = length, column, k + 1
    return length >= COLLINEAR


@routine
def _delete(chain: SubsetChain, column: int) -> None:
    """Close the gap, with a Givens rotation for each later column."""
    k, q, r = chain.counts[0] - 1, chain.q, chain.r
    place = k
    while chain.order[place] != column:
        place -= 1
    for j in range(place, k):
        chain.order[j] = chain.order[j + 1]
        length = math.sqrt(r[j + 1, j] ** 2 + r[j + 1, j + 1] ** 2)
        cosine, sine = r[j + 1, j] / length, r[j + 1, j + 1] / length
        for later in range(j + 1, k + 1):
            a, b = r[later, j], r[later, j + 1]
            r[later, j], r[later, j + 1] = cosine * a + sine * b, cosine * b - sine * a
        for i in range(j + 1):
            r[j, i] = r[j + 1, i]
        for row in range(q.shape[1]):
            a, b = q[j, row], q[j + 1, row]
            q[j, row], q[j + 1, row] = cosine * a + sine * b, cosine * b - sine * a
    chain.counts[0] = k


@routine
def _residualise(chain: SubsetChain, v: Floats, slot: int) -> float:
    """Put M v in spare[slot], where v' M v is v's SS. Returns the residuals' share of |v|²."""
    out, whole = chain.spare[slot], dot(v, v)
    copy(v, out)
    for j in range(chain.counts[0]):
        add(-dot(chain.q[j], out), chain.q[j], out)
    residual, rest = dot(out, out), 1 / (1 + math.exp(2 * chain.values[LOG_SCALE]))
    for row in range(len(out)):
        out[row] += rest * (v[row] - out[row])
    return residual / max(whole, _SMALLEST)


@routine
def _density(target: SubsetTarget, chain: SubsetChain, ratio: float) -> tuple[float, float]:
    """The log target and SS, given the residuals' share of |y - Xθ|²."""
    density = target.log_prior[chain.counts[1]]
    if not target.informed:
        return density, 1.0
    g = math.exp(2 * chain.values[LOG_SCALE])
    squares = dot(chain.left, chain.left) * (1 + g * ratio) / (1 + g)
    density -= 0.5 * (chain.counts[0] * math.log1p(g) + target.df * math.log(squares))
    if target.learned:
        density += look_up(target.tables, _FIRST, chain.values[LOG_SCALE] - target.centre)[0]
    sigma = math.sqrt(squares / chain.values[CHI])
    for at in range(len(chain.theta)):
        belief = target.beliefs[at]
        if chain.inside[belief["term"]]:
            width = belief["scale"] * (sigma if belief["per_sigma"] else 1.0)
            z = (chain.theta[at] - belief["loc"]) / width
            density += look_up(target.tables, belief["table"], z)[0] - math.log(width)
    return density, squares


@routine
def _accept(target: SubsetTarget, chain: SubsetChain, ratio: float, correction: float) -> bool:
    density, squares = _density(target, chain, ratio)
    if not math.log(uniform(chain.stream)) < density - chain.values[DENSITY] + correction:
        return False
    chain.values[DENSITY], chain.values[SQUARES], chain.values[RATIO] = density, squares, ratio
    return True


@routine
def _set_theta(target: SubsetTarget, chain: SubsetChain, at: int, value: float) -> None:
    add(chain.theta[at] - value, target.believed[at], chain.left)
    chain.theta[at] = value


@routine
def _propose(target: SubsetTarget, chain: SubsetChain, at: int, draw: bool) -> float:
    """Draw a believed coefficient that is zero, or zero it. Returns the proposal's log density.

    It is an even mixture of Cauchy laws: on the likelihood, on the belief, and on their product.
    """
    belief = target.beliefs[at]
    value = chain.earlier[at] = chain.theta[at]
    _set_theta(target, chain, at, 0.0)
    _residualise(chain, chain.left, _FIRST)
    _residualise(chain, target.believed[at], _SECOND)
    precision = max(dot(chain.spare[_SECOND], target.believed[at]), 1e-30)
    fit = dot(chain.spare[_SECOND], chain.left) / precision
    whole = max(dot(chain.spare[_FIRST], chain.left), _SMALLEST)
    sigma = math.sqrt(max(whole - precision * fit**2, 1e-15 * whole) / target.df)
    error, loc = sigma / math.sqrt(precision), belief["loc"]
    width = belief["scale"] * (sigma if belief["per_sigma"] else 1.0)
    share = width**2 / (width**2 + error**2)
    centres = (fit, loc, loc + share * (fit - loc))
    widths = (error, width, error * math.sqrt(share))
    if draw:
        law = int(3 * uniform(chain.stream))
        value = centres[law] + widths[law] * math.tan(math.pi * (uniform(chain.stream) - 0.5))
        _set_theta(target, chain, at, value)
    density = 0.0
    for law in range(3):
        density += widths[law] / (widths[law] ** 2 + (value - centres[law]) ** 2)
    return math.log(density / (3 * math.pi))


@routine
def _redraw(target: SubsetTarget, chain: SubsetChain, at: int) -> None:
    """Propose another value for a believed coefficient."""
    before = chain.theta[at]
    correction = _propose(target, chain, at, NO) - _propose(target, chain, at, YES)
    if not _accept(target, chain, _residualise(chain, chain.left, _FIRST), correction):
        _set_theta(target, chain, at, before)


@routine
def place_term(target: SubsetTarget, chain: SubsetChain, term: int, enter: bool) -> bool:
    """Put a term's g-prior columns in or out. False if the model then has no g-prior."""
    step, valid = 1 if enter else -1, True
    chain.inside[term] = enter
    chain.counts[1] += step * (term >= target.forced)
    for link in range(target.parent_starts[term], target.parent_starts[term + 1]):
        chain.children[target.parents[link]] += step
    first, last = target.starts[term], target.starts[term + 1] - 1
    for offset in range(last + 1 - first):
        if not target.informed:
            chain.counts[0] += step
        elif enter:
            valid &= _append(target, chain, first + offset)
        else:
            _delete(chain, last - offset)
    return valid and chain.counts[0] <= target.most_columns


@routine
def _may_enter(target: SubsetTarget, chain: SubsetChain, term: int, leaving: int) -> bool:
    for link in range(target.parent_starts[term], target.parent_starts[term + 1]):
        if target.parents[link] == leaving or not chain.inside[target.parents[link]]:
            return False
    return True


@inlined
def choose(target: SubsetTarget, chain: SubsetChain, term: int, swap: bool) -> tuple[int, int]:
    """A term to leave and one to enter, as the hierarchy allows. Either or both may be -1."""
    other = NONE
    if swap:  # the pair is chosen without regard to the state, so a swap is its own reverse
        other = target.forced + int((len(chain.inside) - target.forced) * uniform(chain.stream))
        if uniform(chain.stream) < 0.75:
            other = target.neighbours[term, int(target.neighbours.shape[1] * uniform(chain.stream))]
        if chain.inside[term] == chain.inside[other]:
            return NONE, NONE
    elif not uniform(chain.stream) < 0.9:  # so that a flat target does not just blink
        return NONE, NONE
    out, new = (term, other) if chain.inside[term] else (other, term)
    if (out >= 0 and chain.children[out]) or (new >= 0 and not _may_enter(target, chain, new, out)):
        return NONE, NONE
    return out, new


@routine
def _exchange(target: SubsetTarget, chain: SubsetChain, out: int, new: int) -> None:
    """Propose that one term leaves and one enters. Either may be -1, for none."""
    correction, valid, starts = 0.0, True, target.belief_starts
    if out >= 0:
        for at in range(starts[out + 1] - 1, starts[out] - 1, -1):
            correction += _propose(target, chain, at, NO)
        place_term(target, chain, out, NO)
    if new >= 0:
        valid = place_term(target, chain, new, YES)
        for at in range(starts[new], starts[new + 1]):
            correction -= _propose(target, chain, at, YES)
    if valid:
        ratio = _residualise(chain, chain.left, _FIRST) if target.informed else 1.0
        if _accept(target, chain, ratio, correction):
            return
    for term, enter in ((new, False), (out, True)):
        if term >= 0:
            place_term(target, chain, term, enter)
            for at in range(starts[term], starts[term + 1]):
                _set_theta(target, chain, at, chain.earlier[at])


@routine
def refactorise(target: SubsetTarget, chain: SubsetChain) -> None:
    size, chain.counts[0] = chain.counts[0], 0
    for place in range(size):
        _append(target, chain, chain.order[place])


@routine
def _refresh(target: SubsetTarget, chain: SubsetChain) -> None:
    """Work everything out anew, so that rounding errors do not pile up."""
    ratio = 1.0
    if target.informed:
        refactorise(target, chain)
        copy(target.believed[-1], chain.left)
        for at in range(len(chain.theta)):
            add(-chain.theta[at], target.believed[at], chain.left)
        ratio = _residualise(chain, chain.left, _FIRST)
    chain.values[DENSITY], chain.values[SQUARES] = _density(target, chain, ratio)
    chain.values[RATIO] = ratio


@routine
def _sweep(target: SubsetTarget, chain: SubsetChain, chi: float) -> None:
    for at in range(len(chain.theta)):
        if chain.inside[target.beliefs[at]["term"]]:
            _redraw(target, chain, at)
    for term in range(target.forced, len(chain.inside)):
        for swap in range(2):
            out, new = choose(target, chain, term, swap > 0)
            if max(out, new) > NONE:
                _exchange(target, chain, out, new)
    for attempt in range(7 if target.learned else 1):
        which = LOG_SCALE if attempt else CHI
        before = chain.values[which]
        step = (uniform(chain.stream) - 0.5) * 0.3 * 4.0 ** (attempt % 3 + 0.5)
        chain.values[which] = before + step if attempt else chi
        if not _accept(target, chain, chain.values[RATIO], 0.0):
            chain.values[which] = before


@routine
def record(chain: SubsetChain, row: Floats) -> None:
    """Write the model as words of bits, and then the chain's values."""
    words = len(row) - len(chain.values)
    for word in range(words):
        row[word] = 0
    for term in range(len(chain.inside)):
        row[term // WORD] += chain.inside[term] * (1 << term % WORD)
    for at in range(len(chain.values)):
        row[words + at] = chain.values[at]


@kernel
def enter_terms(target: SubsetTarget, chain: SubsetChain, terms: Integers) -> None:
    """Put these terms in, where they fit."""
    for term in terms:
        if _may_enter(target, chain, term, term) and not place_term(target, chain, term, YES):
            place_term(target, chain, term, NO)


@kernel
def run_chain(
    target: SubsetTarget, chain: SubsetChain, chi: Floats, out: Floats, visits: Floats
) -> None:
    """Fill `out` with draws, with a sweep for each χ in a row."""
    for draw in range(len(chi)):
        _refresh(target, chain)
        for sweep in range(chi.shape[1]):
            _sweep(target, chain, chi[draw, sweep])
            for term in range(len(chain.inside)):
                visits[term] += chain.inside[term]
        record(chain, out[draw])
