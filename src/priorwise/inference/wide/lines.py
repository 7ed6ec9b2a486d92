"""The one move of coefficients: along a line, together with the variance of one prior term.

Along the line that term's value z has the prior N(0, 1/d), and all else is close to exp(-a (z -
c)²/2), with c from the true slope. Choose d among candidates with z integrated out,

    P(d) ∝ height (a + d)^(-1/2) exp(-c² a d / (2 (a + d))),

then draw z. For normal errors that is exact. Otherwise a Metropolis test makes it so.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.sampling.density import Records
from priorwise.inference.sampling.reference import pick
from priorwise.inference.wide.state import log_likelihood, site_stretch
from priorwise.inference.wide.system import ETA, SLOPE, TRIAL, TRIAL_SLOPE, WEIGHT, Chain, System
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import Stream, acceptance, normal_pair, uniform
from priorwise.numerics.tables import look_up

WIDTH, PRECISION, HEIGHT, CHANCE = range(4)  # the rows of Chain.candidates
_TINY = 1e-280


@routine
def draw_width(priors: Records, j: int, unit: float, stream: Stream) -> float:
    """A λ of the prior's size or of the data's: that size times u/(1 - u), for a uniform u."""
    prior, level = priors[j], uniform(stream)
    if level < prior["boldness"]:
        return prior["reach"] / unit * level / (prior["boldness"] - level)
    return prior["typical"] * (level - prior["boldness"]) / (1 - level)


@routine
def width_odds(priors: Records, tables: Floats, j: int, unit: float, width: float) -> float:
    """The prior density of a λ over that of `draw_width`."""
    prior = priors[j]
    near, far, bold = prior["typical"], prior["reach"] / unit, prior["boldness"]
    proposed = width * ((1 - bold) * near / (near + width) ** 2 + bold * far / (far + width) ** 2)
    return math.exp(look_up(tables, prior["table"], math.log(width))[0]) / proposed


@routine
def _weigh(candidates: Floats, count: int, bend: float, centre: float) -> tuple[float, float]:
    """Fill the candidates' chances. Returns their sum, which is short by exp(the second value)."""
    least = np.inf
    for k in range(count):
        least = min(least, candidates[PRECISION, k])
    fall, total = 0.5 * centre * centre * bend, 0.0
    top = -fall * least / (bend + least)
    for k in range(count):
        precision = candidates[PRECISION, k]
        chance = candidates[HEIGHT, k] / math.sqrt(bend + precision)
        if precision > least:
            chance *= math.exp(-fall * precision / (bend + precision) - top)
        candidates[CHANCE, k] = chance
        total += chance
    return total, top


@routine
def propose(
    work: Floats,
    candidates: Floats,
    count: int,
    line: Floats,
    z: float,
    others: tuple[float, float],
    stream: Stream,
) -> tuple[int, float, float, float]:
    """A candidate and a step for z, then a and c.

    `line` is eta's change for a unit of z, and `others` the slope and the curvature that other
    columns' priors add.
    """
    (pull, bend), slope, weight = others, work[SLOPE], work[WEIGHT]
    for i in range(len(line)):
        pull += line[i] * slope[i]
        bend += line[i] * line[i] * weight[i]
    bend += _TINY
    centre, chosen = z + pull / bend, 0
    if count > 1:
        total = _weigh(candidates, count, bend, centre)[0]
        chosen = pick(candidates[CHANCE], count, uniform(stream) * total)
    precision = bend + candidates[PRECISION, chosen]
    drawn = (centre * bend + math.sqrt(precision) * normal_pair(stream)[0]) / precision
    return chosen, drawn - z, bend, centre


@routine
def slide(work: Floats, line: Floats, step: float) -> None:
    """Take a step, in rows that are normal."""
    eta, slope, weight = work[ETA], work[SLOPE], work[WEIGHT]
    for i in range(len(line)):
        eta[i] += step * line[i]
        slope[i] -= step * line[i] * weight[i]


@routine
def site_change(system: System, chain: Chain, line: Floats, step: float) -> float:
    """What a step does to the sites' log w."""
    change, rows = 0.0, system.rows.shape[1]
    for s in range(len(system.sites)):
        site = system.sites[s]
        if line[rows + s] != 0 and site["last"] - site["first"] > 1:
            stretch, at = site_stretch(system, chain, s), chain.work[ETA, rows + s]
            change += look_up(system.tables, site["table"], stretch * (at + step * line[rows + s]))[
                0
            ]
            change -= look_up(system.tables, site["table"], stretch * at)[0]
    return change


@routine
def settle(
    system: System,
    chain: Chain,
    count: int,
    line: Floats,
    z: float,
    proposal: tuple[int, float, float, float],
    level: float,
    normal: bool,
    stream: Stream,
) -> tuple[bool, float]:
    """Test a proposal, and move eta if it passes. `level` is the log likelihood, and is returned.

    If the rows are `normal`, it is not kept up to date.
    """
    work, rows = chain.work, system.rows.shape[1]
    _, step, bend, centre = proposal
    log_ratio = site_change(system, chain, line, step)
    if not normal:
        trial, trial_slope, error = work[TRIAL], work[TRIAL_SLOPE], 0.0
        eta, slope, weight = work[ETA], work[SLOPE], work[WEIGHT]
        for i in range(rows):
            trial[i] = eta[i] + step * line[i]
        new_level = log_likelihood(system, work, trial, chain.theta[system.sigma], trial_slope)
        expected = 0.0  # the rows' change by the expansion; `error` is that of its slope
        for i in range(rows):
            bent = step * line[i] * weight[i]
            expected += step * line[i] * (slope[i] - 0.5 * bent)
            error += line[i] * (trial_slope[i] - slope[i] + bent)
        back = centre + error / bend
        log_ratio += new_level - level - expected + error * (z - 0.5 * (centre + back))
        forth_total, forth_top = _weigh(chain.candidates, count, bend, centre)
        back_total, back_top = _weigh(chain.candidates, count, bend, back)
        log_ratio += math.log(forth_total / back_total) + forth_top - back_top
    if not (log_ratio >= 0 or uniform(stream) < acceptance(log_ratio)):
        return False, level
    slide(work, line, step)
    if normal:
        return True, level
    for i in range(rows):
        slope[i] = trial_slope[i]
    return True, new_level
