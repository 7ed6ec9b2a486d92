"""Single-site updates of (β_j, λ_j) together (Geweke 1996), each a few passes over the rows.

New λ compete with the old on height × the marginal likelihood, with β_j integrated out. Those
normal proposals fail when the data press on a bound, so a bounded column also takes a
multiplicative random walk (Sherlock, Fearnhead and Roberts 2010):

    β - bound ← (β - bound) exp(noise).
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.mcmc.shrinkage.candidates import draw_local_scale, list_local_scale
from priorwise.inference.mcmc.shrinkage.line_moves import Line, move_along, try_step
from priorwise.inference.mcmc.shrinkage.state import log_prior, size_of
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.numerics.arrays import Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.streams import acceptance, normal_pair, uniform

_VISIT_RATE = 0.1
_VISIT_GAIN = 4.0  # a visit is certain once a prior variance times the information is 1 over this
_WALKS = 2  # steps of each λ
_STEP = 1.5  # in the logarithm of the distance to a bound


@inlined
def _axis(target: ShrinkageTarget, chain: ShrinkageChain, j: int) -> Line:
    """The line on which one coefficient moves alone."""
    chain.members[0], chain.rates[0] = j, 1.0
    return Line(target.columns[j], chain.members[:1], chain.rates)


@routine
def sweep(target: ShrinkageTarget, chain: ShrinkageChain, order: Integers) -> None:
    """Visit the listed columns.

    A visit in which both the old and the new variance are too small for the data to see changes
    nothing else, so only a share `_VISIT_RATE` of those is made.
    """
    for j in order:
        old, count = chain.local_scales[j], 1
        if target.priors[j]["table"] >= 0:
            new, count = draw_local_scale(target.priors, chain.scale, j, chain.stream), 2
            size = size_of(target.priors, chain.scale, j, max(old, new))
            chance = _VISIT_RATE + _VISIT_GAIN * size
            if chance < 1 and uniform(chain.stream) >= chance:
                continue
            list_local_scale(target, chain, j, new, 1)
        list_local_scale(target, chain, j, old, 0)
        if move_along(target, chain, _axis(target, chain, j), chain.theta[j], count) > 0:
            chain.local_scales[j] = new


@routine
def walk_local_scales(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    """Logistic random walks of each log λ given its coefficient, which never visit the rows."""
    for j in range(len(target.priors)):
        if target.priors[j]["table"] < 0:
            continue
        level = log_prior(target, chain, j, chain.theta[j], chain.local_scales[j])
        for _ in range(_WALKS):
            new = chain.local_scales[j] * (1 / uniform(chain.stream) - 1)
            proposed = log_prior(target, chain, j, chain.theta[j], new)
            if uniform(chain.stream) < acceptance(proposed - level):
                chain.local_scales[j], level = new, proposed


@routine
def stretch(target: ShrinkageTarget, chain: ShrinkageChain, order: Integers) -> None:
    """Multiply each listed coefficient's distance to a bound. Its λ keeps in proportion to it."""
    for j in order:
        prior, value, old = target.priors[j], chain.theta[j], chain.local_scales[j]
        upper = prior["low"] == -np.inf or (prior["high"] < np.inf and uniform(chain.stream) < 0.5)
        log_factor = _STEP * normal_pair(chain.stream)[0]
        step = (value - (prior["high"] if upper else prior["low"])) * math.expm1(log_factor)
        new = old * abs(1 + step / value) if prior["table"] >= 0 else old
        log_ratio = log_factor + log_prior(target, chain, j, value + step, new)
        log_ratio -= log_prior(target, chain, j, value, old)
        if try_step(target, chain, _axis(target, chain, j), step, log_ratio):
            chain.local_scales[j] = new
