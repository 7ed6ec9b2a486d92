"""Swap moves (Brown, Vannucci and Fearn 1998): a column hands its work to a correlated one.

    (β_j, λ_j, β_k, λ_k) ← (β_k / ratio, λ_k, β_j × ratio, λ_j)

A sharp prior leaves little mass where both share the work, so moves of one variance at a time
would seldom get across.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.shrinkage.candidates import (
    draw_local_scale,
    list_local_scale,
    list_site,
)
from priorwise.inference.mcmc.shrinkage.line_moves import Line, move_along, try_step
from priorwise.inference.mcmc.shrinkage.state import size_of, weigh_row, weigh_site
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import uniform

# A unit more of the first column's coefficient goes with `ratio` less of the second's.
PAIR = np.dtype([("first", np.int64), ("second", np.int64), ("ratio", float), ("site", np.int64)])


@routine
def _between(target: ShrinkageTarget, chain: ShrinkageChain, pair: Records, rate: float) -> Line:
    """The pair's line, on which the first coefficient moves at this rate."""
    members, rates = chain.members[:2], chain.rates
    members[0], members[1] = pair["first"], pair["second"]
    rates[0], rates[1] = rate, -pair["ratio"] * rate
    one, other = target.columns[members[0]], target.columns[members[1]]
    line = chain.line[: len(one)]
    for i in range(len(line)):
        line[i] = rates[0] * one[i] + rates[1] * other[i]
    return Line(line, members, rates)


@routine
def swap(target: ShrinkageTarget, chain: ShrinkageChain, pairs: Records, bar: float) -> None:
    """Let two columns of one block exchange λ and z, which leaves their prior as it is."""
    local_scales = chain.local_scales
    for _ in range(len(pairs)):
        pair = pairs[int(uniform(chain.stream) * len(pairs))]
        j, k = pair["first"], pair["second"]
        if size_of(target.priors, chain.scale, j, max(local_scales[j], local_scales[k])) < bar:
            continue
        step = chain.theta[k] / pair["ratio"] - chain.theta[j]
        if try_step(target, chain, _between(target, chain, pair, 1.0), step, 0.0):
            local_scales[j], local_scales[k] = local_scales[k], local_scales[j]


@routine
def _list_products(
    target: ShrinkageTarget, chain: ShrinkageChain, s: int, start: int, rate: float, rest: float
) -> int:
    """Replace candidate `start`, of a column at rate × (z - rest), by its product with each of a
    site's. Returns where the list now ends.
    """
    own = chain.candidates[start]
    height, exponent, precision = own["height"], own["exponent"], own["precision"] * rate**2
    stop = start + list_site(target, chain, s, start)
    for product in chain.candidates[start:stop]:
        gap, share = rest - product["location"], precision / (precision + product["precision"])
        product["location"] += share * gap
        product["height"] *= height
        product["exponent"] += exponent - product["precision"] * share * gap * gap / 2
        product["precision"] += precision
    return stop


@routine
def trade(target: ShrinkageTarget, chain: ShrinkageChain, pairs: Records) -> None:
    """Change a belief's component and a shrunk column's λ together, along the line between them."""
    for pair in pairs:
        j, k, s = pair["first"], pair["second"], pair["site"]
        row = len(target.curvature) + s
        by_first = target.columns[j, row] - pair["ratio"] * target.columns[k, row]
        line = _between(target, chain, pair, 1 / by_first)  # a step is the change in the site's z
        rest = chain.eta[row] - chain.theta[k] / line.rates[1]
        new, count = draw_local_scale(target.priors, chain.scale, k, chain.stream), 0
        for local_scale in (chain.local_scales[k], new):
            list_local_scale(target, chain, k, local_scale, count)
            count = _list_products(target, chain, s, count, line.rates[1], rest)
        weigh_row(chain, row, 0.0)
        chosen = move_along(target, chain, line, chain.eta[row], count)
        weigh_site(target, chain, s, chosen)
        if chosen >= count // 2:
            chain.local_scales[k] = new
