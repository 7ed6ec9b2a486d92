"""The normal priors among which a move chooses, as in conditional importance sampling (Liu 2001).

A candidate is height × exp(exponent - d (z - location)²/2), for a column's λ or a site's component.
If all else is exp(-a (z - c)²/2), then with z integrated out

    P(candidate) ∝ height (a + d)^(-1/2) exp(exponent - (c - location)² a d / (2 (a + d))).
"""

from __future__ import annotations

import math

from priorwise.inference.mcmc.shrinkage.state import precision_of, site_stretch, unit_of
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.chances import pick
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.streams import Stream, uniform
from priorwise.numerics.tables import look_up


@inlined
def draw_local_scale(priors: Records, scale: Floats, j: int, stream: Stream) -> float:
    """A λ of the prior's size or of the data's: that size times u/(1 - u), for a uniform u."""
    prior, level = priors[j], uniform(stream)
    if level < prior["large_rate"]:
        return prior["reach"] / unit_of(priors, scale, j) * level / (prior["large_rate"] - level)
    return prior["typical"] * (level - prior["large_rate"]) / (1 - level)


@inlined
def list_local_scale(
    target: ShrinkageTarget, chain: ShrinkageChain, j: int, local_scale: float, k: int
) -> None:
    """Make a λ candidate k. It counts by its prior density over that of `draw_local_scale`."""
    prior, candidate, tables = target.priors[j], chain.candidates[k], target.dense.tables
    candidate["local_scale"], candidate["location"] = local_scale, 0
    candidate["precision"] = precision_of(target.priors, chain.scale, j, local_scale)
    candidate["height"], candidate["exponent"] = 1, 0
    if prior["table"] >= 0:
        near, far = prior["typical"], prior["reach"] / unit_of(target.priors, chain.scale, j)
        proposed = (1 - prior["large_rate"]) * near / (near + local_scale) ** 2
        proposed += prior["large_rate"] * far / (far + local_scale) ** 2
        candidate["height"] = math.sqrt(candidate["precision"]) / (local_scale * proposed)
        candidate["exponent"] = look_up(tables, prior["table"], math.log(local_scale))[0]


@routine
def list_site(target: ShrinkageTarget, chain: ShrinkageChain, s: int, start: int) -> int:
    """Make a site's components the candidates from `start` on. Returns how many there are."""
    site, stretch = target.dense.sites[s], site_stretch(target.dense.sites, chain.scale, s)
    for k, component in enumerate(target.dense.components[site["first"] : site["last"]]):
        candidate = chain.candidates[start + k]
        candidate["precision"] = component["precision"] * stretch**2
        candidate["height"], candidate["exponent"] = 1, component["log_height"]
        candidate["location"] = component["centre"] / stretch
    return site["last"] - site["first"]


@routine
def weigh(candidates: Records, curvature: float, centre: float) -> tuple[float, float]:
    """Fill the candidates' chances. Returns their sum, which is short by exp(the second value)."""
    top, total = -math.inf, 0.0
    for each in candidates:
        both = each["precision"] * (curvature / (curvature + each["precision"]))
        each["chance"] = each["exponent"] - 0.5 * both * (centre - each["location"]) ** 2
        top = max(top, each["chance"])
    for each in candidates:
        height = each["height"] / math.sqrt(curvature + each["precision"])
        each["chance"] = height * math.exp(each["chance"] - top) if each["chance"] < top else height
        total += each["chance"]
    return total, top


@inlined
def choose(candidates: Records, curvature: float, centre: float, stream: Stream) -> int:
    """Draw a candidate from P."""
    total = weigh(candidates, curvature, centre)[0]
    return pick(candidates["chance"], len(candidates), uniform(stream) * total)
