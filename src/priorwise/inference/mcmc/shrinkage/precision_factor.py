"""The coefficients' law given all variances, by the Cholesky factor of its precision (Rue 2001).

    R'R = X'WX + Σ_sites w a a' + diag(d),   R β - t ~ N(0, I)

The members, whose variances are to move, come last. So the corner of R is the factor of their
precision with every other coefficient integrated out, and only it changes as they move. A further
row and column give t from the same factorisation.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwise.inference.mcmc.shrinkage.state import precision_of, site_stretch
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.foreign import COMBINE, PROJECT, call, multiply

_FEW_DIGITS = 1e-12  # of its diagonal entry, that a pivot must keep
LOWER = ord("L")  # LAPACK sees a row-major matrix transposed
_AMPLE = 1e300  # a last diagonal entry, which exceeds t't


class Quadratic(NamedTuple):
    """Normal rows, -Σ weight (working - eta)²/2 at a sigma of 1, and one chain's room."""

    potrf: int  # the addresses of these three routines
    syrk: int
    ger: int
    weight: Floats
    working: Floats
    gram: Floats  # X'WX
    pull: Floats  # X'W (working - offset)
    mixture: Floats  # from which the weights are drawn, or empty: see `precision_rows`
    scaled: Floats  # X'√W, if they are drawn
    order: Integers  # the columns, with the members last
    place: Integers  # of each column in that order
    roots: Floats  # [R, t] with its further row, and a proposal's
    covariance: Floats  # of the members
    mean: Floats  # in that order too
    work: Floats
    failed: NDArray[np.int32]  # LAPACK's `info`


@routine
def _add_sites(
    target: ShrinkageTarget, chain: ShrinkageChain, place: Integers, root: Floats, first: int
) -> float:
    """Add their components to [R'R, R't], from row `first`. Returns their log density at β = 0."""
    sites, entries, level = target.dense.sites, target.dense.entries, 0.0
    for s in range(len(sites)):
        own = target.dense.components[chain.component[s]]
        stretch = site_stretch(sites, chain.scale, s)
        weight = own["precision"] * stretch**2
        value = sites[s]["location"] + own["centre"] / stretch
        level -= 0.5 * weight * value * value
        for e in range(sites[s]["start"], sites[s]["stop"]):
            i, factor = place[entries[e]["column"]], weight * entries[e]["weight"]
            if i >= first:
                root[i, len(place)] += factor * value
                for c in range(sites[s]["start"], sites[s]["stop"]):
                    root[i, place[entries[c]["column"]]] += factor * entries[c]["weight"]
    return level


@routine
def factorise(
    target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic, root: Floats, first: int
) -> float:
    """Fill [R, t] from row `first` on. Returns the log mass with β integrated out.

    That is short by what depends on sigma alone, and is -inf where rounding leaves no answer.
    """
    width, order, sigma = len(law.order), law.order, target.dense.sigma
    factor = math.exp(target.powers[sigma] * chain.theta[sigma])
    prior, diagonal = law.mean, law.work
    for i in range(first, width):
        row, given, later = root[i, i:], law.gram[order[i]], order[i:]
        for c in range(len(later)):
            row[c] = factor * given[np.uint64(later[c])]
        row[len(later)] = factor * law.pull[order[i]]
    log_mass, root[width, width] = _add_sites(target, chain, law.place, root, first), _AMPLE
    for i in range(width):
        prior[i] = precision_of(target.priors, chain.scale, order[i], chain.local_scales[order[i]])
        diagonal[i] = 0.0
        if i >= first:
            root[i, i] = diagonal[i] = root[i, i] + prior[i]
    lower, corner = (np.uint8(LOWER),), root[first, first:]
    size, stride = (np.int32(width + 1 - first),), (np.int32(width + 1),)
    above = (np.uint8(COMBINE),), size, (np.int32(first),), (-1.0,), root[0, first:], stride
    call(law.syrk, (lower, *above, (1.0,), corner, stride))
    call(law.potrf, (lower, size, corner, stride, law.failed))
    for i in range(width):
        if law.failed[0] or not root[i, i] ** 2 > _FEW_DIGITS * diagonal[i]:
            return -math.inf
        log_mass += 0.5 * (math.log((prior[i] or 1.0) / root[i, i] ** 2) + root[i, width] ** 2)
    return log_mass


@routine
def back_substitute(root: Floats, count: int, values: Floats) -> None:
    """Turn ξ into the β for which R β - t = ξ, in the last `count` entries."""
    width = len(values)
    for i in range(width - 1, width - count - 1, -1):
        row, solved, total = root[i, i + 1 :], values[i + 1 :], root[i, width] + values[i]
        for c in range(width - i - 1):
            total -= row[c] * solved[c]
        values[i] = total / root[i, i]


@routine
def invert_corner(gemv: int, root: Floats, count: int, covariance: Floats) -> None:
    """The covariance of the last `count` coefficients (Takahashi, Fagan and Chen 1973)."""
    first, stride = len(root) - 1 - count, len(covariance)
    for m in range(count - 1, -1, -1):
        given, row, rest = root[first + m, first + m :], covariance[m, m:], count - m - 1
        if rest:
            below = (covariance[m + 1, m + 1 :], rest, rest, stride)
            multiply(gemv, PROJECT, *below, given[1:], 0.0, row[1:])
        unit = total = 1 / given[0]
        for c in range(1, rest + 1):
            row[c] *= -unit
            covariance[m + c, m] = row[c]
            total -= given[c] * row[c]
        row[0] = total * unit
