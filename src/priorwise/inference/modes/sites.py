"""The sites' tilted laws (Minka 2001): how far each is from normal, and its typical precision.

Given its cavity N(c, v), a site's z is a mixture of N(c_k + (c - c_k) s_k, v s_k), with
s_k = 1 / (1 + r_k v).
"""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.inference import thresholds
from priorwise.inference.modes.search import Modes
from priorwise.inference.target.conditional_normal import CHANCES, MEAN, VARIANCE
from priorwise.inference.target.density import COMPONENT, Target
from priorwise.numerics.arrays import Booleans, Floats, Integers


def judge_sites(modes: Modes) -> tuple[Booleans, Floats]:
    """Which sites are far from normal in some mode, and each site's typical precision.

    That is so if its components' widths differ much, or if any but a sliver of it lies far out.
    """
    heavy, target = modes.problem.heavy, modes.problem.target
    sites, components = target.sites, target.components
    rows = np.flatnonzero(modes.mass > thresholds.LIGHT_MODE)[:64]
    cavities, mass = modes.peaks.cavities[rows][:, heavy], modes.mass[rows, None]
    chance = cavities[..., CHANCES:] / (cavities[..., CHANCES:].sum(axis=2, keepdims=True) + 1e-300)
    number = sites["first"][heavy, None] + np.arange(chance.shape[2])
    precision, centre = (
        components[name].take(number, mode="clip") for name in ("precision", "centre")
    )
    share = 1 / (1 + precision * cavities[..., VARIANCE, None])
    mean = centre + (cavities[..., MEAN, None] - centre) * share
    variance = cavities[..., VARIANCE, None] * share
    gap = (mean - np.sum(chance * mean, axis=2, keepdims=True)) ** 2
    total = np.sum(chance * (variance + gap), axis=2, keepdims=True)
    uneven = np.sum(chance * total / variance, axis=2) > thresholds.UNEVEN
    distance = np.abs(mean - np.sum(chance[0] * mean[0], axis=1, keepdims=True))
    beyond = special.ndtr((distance - thresholds.REMOTE * np.sqrt(total[0])) / np.sqrt(variance))
    odd = np.sum(chance * np.fmax(beyond, thresholds.NARROW**2 * variance < total[0]), axis=2)
    if (peaked := (modes.problem.compound & modes.problem.beliefs)[heavy]).any():
        at = (modes.peaks.component[0, :-1] - sites["first"])[heavy]
        here = np.arange(len(at)), at  # HMC cannot be trusted to cross to a mixture's other peaks
        apart = (mean - mean[0][here][:, None]) ** 2 > np.fmin(variance, variance[0][here][:, None])
        odd = np.fmax(odd, peaked * np.sum(chance * apart, axis=2))
    odd = uneven & (mass > thresholds.WEIGHTY_MODE) | (odd * np.exp(mass) > thresholds.SLIVER)

    awkward = np.any((modes.side != modes.side[modes.neighbour])[modes.barred], axis=0)
    awkward[heavy] |= odd.any(axis=0)
    for mode in np.flatnonzero(modes.barred):  # a site that moves far has to change its width
        overlap = modes.chances[[mode, modes.neighbour[mode]]].min(axis=0).sum(axis=1)
        awkward |= heavy & (overlap < thresholds.LEAST_OVERLAP)
    typical = components["precision"][sites["first"]]
    typical[heavy] = np.sum(chance[0] * precision, axis=1)
    return awkward, typical


def with_precisions(modes: Modes, precision: Floats) -> tuple[Target, Integers]:
    """The target with one more component for each site, of this precision, and those components."""
    target = modes.problem.target
    extra = np.zeros(len(precision), COMPONENT)
    extra["precision"] = precision
    for j in np.flatnonzero(modes.problem.compound):
        own = target.components[target.sites[j]["first"] : target.sites[j]["last"]]
        pull = modes.chances[0, j, : len(own)] * own["precision"]
        extra["centre"][j] = pull @ own["centre"] / pull.sum()
    chosen = np.append(len(target.components) + np.arange(len(extra)), modes.peaks.component[0, -1])
    return target._replace(components=np.concatenate([target.components, extra])), chosen
