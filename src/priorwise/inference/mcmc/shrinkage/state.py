"""What a chain keeps up to date as it moves, as coordinate descent does (Friedman et al. 2010):

eta = X β + offset, and each row's and site's slope and weight there.
"""

from __future__ import annotations

import math

from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.foreign import COMBINE, multiply
from priorwise.numerics.rows import log_rows_along
from priorwise.numerics.tables import look_up


@routine
def log_likelihood(
    target: ShrinkageTarget, chain: ShrinkageChain, eta: Floats, slope: Floats
) -> float:
    """The rows' log density at eta, but for what depends on sigma alone. It fills `slope`."""
    log_sigma = chain.theta[target.dense.sigma]
    given = (target.dense.likelihood, target.predictor, chain.others, eta, log_sigma)
    return log_rows_along(*given, chain.spare[0], slope, chain.spare[1])


@routine
def site_stretch(sites: Records, scale: Floats, s: int) -> float:
    """What turns a site's entry of eta into its z."""
    return 1 / (scale[sites[s]["sigma"]] * scale[sites[s]["owner"]])


@inlined
def weigh_row(chain: ShrinkageChain, row: int, precision: float) -> None:
    """Give a prior's row this precision. Zero takes it out of the expansion."""
    chain.weight[row], chain.slope[row] = precision, -precision * chain.eta[row]


@routine
def weigh_site(target: ShrinkageTarget, chain: ShrinkageChain, s: int, chosen: int) -> None:
    """Set a site's weight and slope from its component, which first becomes any that was `chosen`.

    A list of candidates may run through the components more than once. -1 stands for no choice.
    """
    site = target.dense.sites[s]
    if chosen >= 0:
        chain.component[s] = site["first"] + chosen % (site["last"] - site["first"])
    own, row = target.dense.components[chain.component[s]], len(target.curvature) + s
    stretch = site_stretch(target.dense.sites, chain.scale, s)
    weigh_row(chain, row, own["precision"] * stretch**2)
    chain.slope[row] += own["precision"] * stretch * own["centre"]


@routine
def reweigh(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    """Follow a change of the scales or of eta."""
    log_factor = 0.0
    for h in range(len(target.columns), len(chain.theta)):
        chain.scale[h] = math.exp(chain.theta[h])
        log_factor += target.powers[h] * chain.theta[h]
    factor = math.exp(log_factor)
    for i in range(len(target.curvature)):
        chain.weight[i] = factor * target.curvature[i]
    for s in range(len(target.dense.sites)):
        weigh_site(target, chain, s, -1)
    chain.levels[0] = log_likelihood(target, chain, chain.eta, chain.slope)


@routine
def refresh(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    """Compute all of it afresh from θ."""
    (width, length), gemv = target.columns.shape, target.dense.gemv
    for i in range(length):
        chain.eta[i] = chain.offset[i]
    multiply(gemv, COMBINE, target.columns[0], width, length, length, chain.theta, 1.0, chain.eta)
    reweigh(target, chain)


@routine
def unit_of(priors: Records, scale: Floats, j: int) -> float:
    """A local column's prior standard deviation when λ is 1 and there is no cap."""
    return scale[priors[j]["sigma"]] * scale[priors[j]["owner"]] / priors[j]["root"]


@routine
def size_of(priors: Records, scale: Floats, j: int, local_scale: float) -> float:
    """That prior's variance at this λ, times the information: the data see it if this is large."""
    return priors[j]["information"] * (unit_of(priors, scale, j) * local_scale) ** 2


@routine
def precision_of(priors: Records, scale: Floats, j: int, local_scale: float) -> float:
    """The prior precision d of a column whose λ is `local_scale`; 0 outside the local blocks."""
    prior = priors[j]
    spread = scale[prior["owner"]] * local_scale
    uncapped = (prior["root"] / (scale[prior["sigma"]] * spread)) ** 2
    return uncapped * (1 + prior["slab_precision"] * spread**2)


@inlined
def log_prior(
    target: ShrinkageTarget, chain: ShrinkageChain, j: int, value: float, local_scale: float
) -> float:
    """Of a coefficient and its log λ."""
    table = target.priors[j]["table"]
    precision = precision_of(target.priors, chain.scale, j, local_scale)
    log_density = 0.5 * (math.log(precision) - precision * value * value) if precision else 0.0
    if table < 0:
        return log_density
    return log_density + look_up(target.dense.tables, table, math.log(local_scale))[0]
