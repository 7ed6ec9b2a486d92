"""Hit-and-run moves (Smith 1984): along a line, together with the variance of one prior term.

Along the line all but that term is close to exp(-a (z - c)²/2) in the term's value z, with c from
the true slope. Choose one of the term's `candidates` with z integrated out, then draw z. For normal
errors that is exact. Otherwise a Metropolis test makes it so.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from priorwise.inference.mcmc.shrinkage.candidates import choose, weigh
from priorwise.inference.mcmc.shrinkage.state import log_likelihood, site_stretch
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.parts import look_up_site
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.streams import acceptance, normal_pair, uniform

_TINY = 1e-280


class Line(NamedTuple):
    """What a unit step adds to eta, and to the coefficients of some columns."""

    eta: Floats
    columns: Integers
    rates: Floats


@inlined
def expand(chain: ShrinkageChain, line: Floats) -> tuple[float, float]:
    """The slope and the curvature of the rows and sites, along a line in eta."""
    gradient = curvature = 0.0
    for i in range(len(line)):
        gradient += line[i] * chain.slope[i]
        curvature += line[i] * line[i] * chain.weight[i]
    return gradient, curvature + _TINY


@inlined
def _expansion_error(
    target: ShrinkageTarget, chain: ShrinkageChain, line: Floats, step: float
) -> tuple[float, float]:
    """By how much the log density after a step, and its slope, exceed the expansion's."""
    excess, error, rows = 0.0, 0.0, len(target.curvature)
    for s in range(len(target.dense.sites)):  # the change in log w
        site = target.dense.sites[s]
        if line[rows + s] != 0 and site["last"] - site["first"] > 1:
            stretch, at = site_stretch(target.dense.sites, chain.scale, s), chain.eta[rows + s]
            moved = at + step * line[rows + s]
            tables, table, compound = target.dense.tables, site["table"], site["compound"]
            excess += look_up_site(tables, table, compound, stretch * moved)[0]
            excess -= look_up_site(tables, table, compound, stretch * at)[0]
    if target.normal:
        return excess, error
    for i in range(rows):
        chain.trial[0, i] = chain.eta[i] + step * line[i]
    chain.levels[1] = log_likelihood(target, chain, chain.trial[0], chain.trial[1])
    for i in range(rows):
        bent = step * line[i] * chain.weight[i]
        excess -= step * line[i] * (chain.slope[i] - 0.5 * bent)
        error += line[i] * (chain.trial[1, i] - chain.slope[i] + bent)
    return excess + (chain.levels[1] - chain.levels[0]), error


@inlined
def _accept(
    target: ShrinkageTarget, chain: ShrinkageChain, line: Line, step: float, log_ratio: float
) -> bool:
    """Take the step that `_expansion_error` last saw, if it passes the bounds and the test."""
    for m in range(len(line.columns)):
        prior, value = target.priors[line.columns[m]], chain.theta[line.columns[m]]
        if not prior["low"] <= value + step * line.rates[m] <= prior["high"]:
            return False
    if not (log_ratio >= 0 or uniform(chain.stream) < acceptance(log_ratio)):
        return False
    for m in range(len(line.columns)):
        chain.theta[line.columns[m]] += step * line.rates[m]
    for i in range(len(line.eta)):
        chain.eta[i] += step * line.eta[i]
        chain.slope[i] -= step * line.eta[i] * chain.weight[i]
    if not target.normal:
        for i in range(len(target.curvature)):
            chain.slope[i] = chain.trial[1, i]
        chain.levels[0] = chain.levels[1]
    return True


@routine
def try_step(
    target: ShrinkageTarget, chain: ShrinkageChain, line: Line, step: float, log_ratio: float
) -> bool:
    """The Metropolis test of a given step. `log_ratio` holds all but the rows and the sites."""
    gradient, curvature = expand(chain, line.eta)
    log_ratio += step * (gradient - 0.5 * step * curvature)
    log_ratio += _expansion_error(target, chain, line.eta, step)[0]
    return _accept(target, chain, line, step, log_ratio)


@routine
def move_along(
    target: ShrinkageTarget, chain: ShrinkageChain, line: Line, z: float, count: int
) -> int:
    """Move a term that is not in the expansion. Returns its new candidate, or -1 if it stays."""
    gradient, curvature = expand(chain, line.eta)
    centre, candidates = z + gradient / curvature, chain.candidates[:count]
    chosen = choose(candidates, curvature, centre, chain.stream) if count > 1 else 0
    candidate = candidates[chosen]
    precision = curvature + candidate["precision"]
    pull = curvature * centre + candidate["precision"] * candidate["location"]
    step = (pull + math.sqrt(precision) * normal_pair(chain.stream)[0]) / precision - z
    log_ratio, error = _expansion_error(target, chain, line.eta, step)
    if not target.normal:  # the way back would be proposed from the new slope
        back = centre + error / curvature
        forth_total, forth_top = weigh(candidates, curvature, centre)
        back_total, back_top = weigh(candidates, curvature, back)
        log_ratio += error * (z - 0.5 * (centre + back)) + forth_top - back_top
        log_ratio += math.log(forth_total / back_total)
    return chosen if _accept(target, chain, line, step, log_ratio) else -1
