"""Moves of several columns together, for those that are large or entangled with large ones.

A set of members is drawn, with chances that grow with their variances. Each member, and each
site that has components, then moves along its regression line, on which the other members make
up for it. So its variance changes with all their coefficients integrated out: one of two copies
can take over from the other, and a belief is kept or dropped as its neighbours give way.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.sampling.density import Records
from priorwise.inference.wide.columns import list_widths
from priorwise.inference.wide.lines import HEIGHT, PRECISION, WIDTH, draw_width, propose, settle
from priorwise.inference.wide.state import precision_of, site_stretch, unit_of, weigh_site
from priorwise.inference.wide.system import (
    ETA,
    LINE,
    LOG_WIDTH,
    MOST_MEMBERS,
    SLOPE,
    WEIGHT,
    Chain,
    System,
)
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.foreign import COMBINE, PROJECT, multiply
from priorwise.numerics.streams import Stream, uniform

_CANDIDATES = 6  # widths that a member chooses among
_JITTER = 1e-13  # on the diagonal, so that copies of a column leave a pivot


@routine
def _membership(priors: Records, scale: Floats, j: int, width: float, bar: float) -> float:
    """A column's chance to be a member. It is a half where variance × information is `bar`."""
    prior = priors[j]
    if prior["table"] < 0:
        return prior["presence"]
    size = prior["information"] * (unit_of(priors, scale, j) * width) ** 2
    return (size + prior["presence"] * bar) / (size + bar)


@routine
def _enlist(system: System, chain: Chain, bar: float, stream: Stream) -> int:
    """Draw the members, in random order, and copy their columns. Returns how many there are."""
    members, count = chain.members, 0
    for j in range(len(members)):
        if uniform(stream) < _membership(system.priors, chain.scale, j, chain.widths[j], bar):
            place = int(uniform(stream) * (count + 1))
            members[count] = members[place]
            members[place] = j
            count += 1
    count = min(count, MOST_MEMBERS)
    for m in range(count):
        source, copy = system.columns[members[m]], chain.gathered[m]
        for i in range(len(source)):
            copy[i] = source[i]
    return count


@routine
def _invert(system: System, chain: Chain, count: int) -> None:
    """The members' covariance under the expansion, by Gauss-Jordan elimination."""
    matrix, weighted, weight = chain.covariance, chain.work[LINE], chain.work[WEIGHT]
    length = system.columns.shape[1]
    for m in range(count):
        j, column = chain.members[m], chain.gathered[m]
        for i in range(length):
            weighted[i] = weight[i] * column[i]
        first = chain.gathered[0]
        multiply(system.gemv, PROJECT, first, m + 1, length, length, weighted, 0.0, matrix[m])
        matrix[m, m] *= 1 + _JITTER
        matrix[m, m] += precision_of(system.priors, chain.scale, j, chain.widths[j])
        for k in range(m):
            matrix[k, m] = matrix[m, k]
    row = matrix[MOST_MEMBERS]
    for m in range(count):
        pivot = 1 / matrix[m, m]
        matrix[m, m] = 1.0
        for c in range(count):
            row[c] = matrix[m, c] * pivot
        for k in range(count):
            other, factor = matrix[k], matrix[k, m]
            other[m] = 0.0
            for c in range(count):
                other[c] -= factor * row[c]
        for c in range(count):
            matrix[m, c] = row[c]


@routine
def _aim(system: System, chain: Chain, count: int, term: int) -> float:
    """Put a term's direction among the members in the covariance's last row. Returns its variance.

    The terms are the members, then the sites.
    """
    matrix, direction = chain.covariance, chain.covariance[MOST_MEMBERS]
    if term < count:
        variance = matrix[term, term]
        for c in range(count):
            direction[c] = matrix[term, c]
    else:
        row, variance = system.rows.shape[1] + term - count, 0.0
        for c in range(count):
            direction[c] = 0.0
            for k in range(count):
                direction[c] += matrix[c, k] * chain.gathered[k, row]
            variance += direction[c] * chain.gathered[c, row]
    for c in range(count):
        direction[c] /= variance
    return variance


@routine
def _list_member(system: System, chain: Chain, j: int, bar: float, stream: Stream) -> int:
    """List a member's candidates, allowing for its having been drawn. Returns how many."""
    priors, candidates = system.priors, chain.candidates
    count = _CANDIDATES if priors[j]["table"] >= 0 else 1
    candidates[WIDTH, 0] = chain.widths[j]
    for k in range(1, count):
        candidates[WIDTH, k] = draw_width(priors, j, unit_of(priors, chain.scale, j), stream)
    list_widths(priors, system.tables, chain.scale, j, candidates, count)
    for k in range(count):
        candidates[HEIGHT, k] *= _membership(priors, chain.scale, j, candidates[WIDTH, k], bar)
    return count


@routine
def list_site(system: System, chain: Chain, s: int) -> int:
    """List a site's components as candidates. Returns how many."""
    first, stretch = system.sites[s]["first"], site_stretch(system, chain, s)
    for k in range(system.sites[s]["last"] - first):
        chain.candidates[PRECISION, k] = system.components[first + k]["precision"] * stretch**2
        chain.candidates[HEIGHT, k] = system.components[first + k]["height"]
    return system.sites[s]["last"] - first


@routine
def _within_bounds(system: System, chain: Chain, count: int, step: float) -> bool:
    for m in range(count):
        j = chain.members[m]
        moved = chain.theta[j] + step * chain.covariance[MOST_MEMBERS, m]
        if not system.priors[j]["low"] <= moved <= system.priors[j]["high"]:
            return False
    return True


@routine
def move_jointly(
    system: System, chain: Chain, bar: float, level: float, normal: bool, stream: Stream
) -> float:
    """Draw members, and move each term once. Returns the log likelihood, as `settle` does."""
    count = _enlist(system, chain, bar, stream)
    _invert(system, chain, count)
    theta, work, members, candidates = chain.theta, chain.work, chain.members, chain.candidates
    length, direction = system.columns.shape[1], chain.covariance[MOST_MEMBERS]
    line, precision = work[LINE, :length], work[LOG_WIDTH]
    for m in range(count):
        precision[m] = precision_of(
            system.priors, chain.scale, members[m], chain.widths[members[m]]
        )
    for term in range(count + len(system.sites)):
        s = term - count
        if s >= 0 and system.sites[s]["last"] - system.sites[s]["first"] == 1:
            continue
        variance = _aim(system, chain, count, term)
        if not 0 < variance < np.inf:
            continue
        multiply(
            system.gemv, COMBINE, chain.gathered[0], count, length, length, direction, 0.0, line
        )
        pull = bend = 0.0
        for m in range(count):
            share = 0.0 if m == term else precision[m] * direction[m]
            pull -= share * theta[members[m]]
            bend += share * direction[m]
        if s < 0:
            z, listed = (
                theta[members[term]],
                _list_member(system, chain, members[term], bar, stream),
            )
        else:
            row = system.rows.shape[1] + s
            z, listed = work[ETA, row], list_site(system, chain, s)
            work[WEIGHT, row] = work[SLOPE, row] = 0.0
        proposal = propose(work, candidates, listed, line, z, (pull, bend), stream)
        chosen, step, passed = proposal[0], proposal[1], False
        if _within_bounds(system, chain, count, step):
            passed, level = settle(system, chain, listed, line, z, proposal, level, normal, stream)
        if passed:
            for m in range(count):
                theta[members[m]] += step * direction[m]
            if s < 0:
                chain.widths[members[term]] = candidates[WIDTH, chosen]
                precision[term] = candidates[PRECISION, chosen]
            else:
                chain.component[s] = system.sites[s]["first"] + chosen
            change = 1 / (proposal[2] + candidates[PRECISION, chosen]) - variance
            _revise(chain.covariance, count, change)
        if s >= 0:
            weigh_site(system, chain, s)
    return level


@routine
def _revise(matrix: Floats, count: int, change: float) -> None:
    """Follow a change in the variance of the term that was last aimed at."""
    direction = matrix[MOST_MEMBERS]
    for m in range(count):
        row, factor = matrix[m], change * direction[m]
        for c in range(count):
            row[c] += factor * direction[c]
