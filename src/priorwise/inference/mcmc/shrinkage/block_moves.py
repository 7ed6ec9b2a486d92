"""Blocked, partially collapsed Gibbs moves (van Dyk and Park 2008) of large and correlated columns.

A set of members is drawn, with chances that grow with their variances. In random order each moves
along its conjugate direction (Gram-Schmidt), on which the earlier ones make up for it. So its
variance changes with their coefficients integrated out, and one of two copies can take over from
the other. For normal errors the members end as one joint draw. Each site that has components then
moves along its regression on them all, and is kept or dropped as its neighbours give way.

A member's prior is a further row, under the sites'. A line's entries there are thus its rates.
"""

from __future__ import annotations

import math

from priorwise.inference.mcmc.shrinkage.candidates import (
    draw_local_scale,
    list_local_scale,
    list_site,
)
from priorwise.inference.mcmc.shrinkage.line_moves import Line, expand, move_along
from priorwise.inference.mcmc.shrinkage.state import size_of, weigh_row, weigh_site
from priorwise.inference.mcmc.shrinkage.target import CANDIDATES, ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.foreign import COMBINE, PROJECT, multiply
from priorwise.numerics.streams import uniform
from priorwise.numerics.vectors import add


@routine
def _membership(priors: Records, scale: Floats, j: int, local_scale: float, bar: float) -> float:
    """A column's chance to be a member. It is a half where variance × information is `bar`."""
    size = size_of(priors, scale, j, local_scale) if priors[j]["table"] >= 0 else 0.0
    return (size + priors[j]["presence"] * bar) / (size + bar) if bar else 1.0


@routine
def _draw_members(target: ShrinkageTarget, chain: ShrinkageChain, bar: float) -> int:
    """Draw the members, in random order. Returns how many there are."""
    members, count = chain.members, 0
    for j in range(len(members)):
        chance = _membership(target.priors, chain.scale, j, chain.local_scales[j], bar)
        if uniform(chain.stream) < chance:
            place = int(uniform(chain.stream) * (count + 1))
            members[count] = members[place]
            members[place] = j
            count += 1
    return min(count, len(chain.basis))


@routine
def list_member(target: ShrinkageTarget, chain: ShrinkageChain, j: int, bar: float) -> int:
    """List a column's λ and new ones, given that it was drawn under `bar`. Returns how many."""
    priors, scale = target.priors, chain.scale
    count = CANDIDATES if priors[j]["table"] >= 0 else 1
    for k in range(count):
        local_scale = (
            draw_local_scale(priors, scale, j, chain.stream) if k else chain.local_scales[j]
        )
        list_local_scale(target, chain, j, local_scale, k)
        chain.candidates[k]["height"] *= _membership(priors, scale, j, local_scale, bar)
    return count


@routine
def _move_member(target: ShrinkageTarget, chain: ShrinkageChain, m: int, bar: float) -> None:
    """Move member m, and add its line to the basis, whose rows are orthonormal in the weights."""
    j, basis, weighted, loadings = chain.members[m], chain.basis, chain.line, chain.rates
    new, length, stride = basis[m], target.columns.shape[1], basis.shape[1]
    for i in range(length):
        new[i], weighted[i] = target.columns[j, i], -chain.weight[i] * target.columns[j, i]
    for i in range(length, stride):
        new[i] = i == length + m
    multiply(target.dense.gemv, PROJECT, basis[0], m, length, stride, weighted, 0.0, loadings)
    multiply(target.dense.gemv, COMBINE, basis[0], m, length + m, stride, loadings, 1.0, new)
    line = Line(new[: length + m + 1], chain.members[: m + 1], new[length:])
    chain.eta[length + m] = chain.theta[j]
    weigh_row(chain, length + m, 0.0)
    chosen = move_along(target, chain, line, chain.theta[j], list_member(target, chain, j, bar))
    candidate = chain.candidates[max(chosen, 0)]
    chain.local_scales[j] = candidate["local_scale"]
    weigh_row(chain, length + m, candidate["precision"])
    sd = 1 / math.sqrt(expand(chain, line.eta)[1])
    for i in range(len(line.eta)):
        new[i] *= sd


@routine
def _move_belief(target: ShrinkageTarget, chain: ShrinkageChain, count: int, s: int) -> None:
    """Move site s with all the members, and fit the basis to its new weight."""
    basis, loadings, variance = chain.basis, chain.rates, 0.0
    row, length = len(target.curvature) + s, target.columns.shape[1]
    for m in range(count):
        variance += basis[m, row] ** 2
    if not 0 < variance < math.inf:
        return
    for m in range(count):
        loadings[m] = basis[m, row] / variance
    new, stride = chain.line[: length + count], basis.shape[1]
    multiply(target.dense.gemv, COMBINE, basis[0], count, len(new), stride, loadings, 0.0, new)
    line = Line(new, chain.members[:count], new[length:])
    weigh_row(chain, row, 0.0)
    chosen = move_along(target, chain, line, chain.eta[row], list_site(target, chain, s, 0))
    weigh_site(target, chain, s, chosen)
    change = 1 / math.sqrt(variance * expand(chain, new)[1]) - 1
    for m in range(count):
        add(change * basis[m, row], new, basis[m, : len(new)])


@routine
def move_block(target: ShrinkageTarget, chain: ShrinkageChain, bar: float) -> None:
    """Draw members, and move each of them and each site that has components once."""
    count = _draw_members(target, chain, bar)
    for m in range(count):
        _move_member(target, chain, m, bar)
    for s in range(len(target.dense.sites)):
        if target.dense.sites[s]["last"] - target.dense.sites[s]["first"] > 1:
            _move_belief(target, chain, count, s)
