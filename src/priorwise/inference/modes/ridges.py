"""Tight beliefs that outnumber their coefficients, and so pin a curve's shape to a thin ridge.

Coordinate ascent would stall where it first meets that ridge. So it begins with those beliefs
loosened, and tightens them by stages (numerical continuation; Allgower and Georg 1990).
"""

from __future__ import annotations

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference import thresholds
from priorwise.inference.modes.ascent import climb_scales
from priorwise.inference.target.conditional_normal import ConditionalNormal
from priorwise.inference.target.problem import Problem
from priorwise.model.model import Model, Site
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.leaves import leaves_of

_STAGE = 4.0  # the factor by which a stage tightens them


def ridge_width(model: Model) -> float:
    """That of the thinnest, as a share of its beliefs' values; infinite if there is none.

    It refuses one that no chain could follow.
    """
    if not any(site.curved for site in model.sites):
        return np.inf
    tight: dict[str, Site] = {}
    for site in sorted(model.sites, key=_relative_scale):
        if (width := _relative_scale(site)) > thresholds.BROAD_RIDGE:
            break
        tight[site.key] = site
        plain = [each for each in tight.values() if not each.curved]
        if _rank([*tight.values()]) - _rank(plain) == len(tight) - len(plain):
            continue
        if width < thresholds.THINNEST_RIDGE:
            raise PriorwiseError(
                f"The belief on {site.key}, with others as tight, fixes the shape of a curve too "
                f"finely to be sampled. Give it a scale of at least {thresholds.THINNEST_RIDGE:g} "
                "of its value, or fix the curve's parameters with numbers."
            )
        return width
    return np.inf


def approach(
    problem: Problem, law: ConditionalNormal, theta: Floats, component: Integers, width: float
) -> Floats:
    """Each θ, climbed under all but the last of the stages for a ridge of this width."""
    scales = np.array([*map(_relative_scale, problem.model.sites), np.inf])[problem.source]
    tight = scales <= thresholds.BROAD_RIDGE
    target, looser = problem.augmented(problem.heavy | tight), thresholds.BROAD_RIDGE / width
    component = component + len(target.components) * np.append(tight, False)
    while looser > 1:
        loose = target.components.copy()
        loose["precision"] /= looser**2
        stage = target._replace(components=np.concatenate([target.components, loose]))
        theta, looser = climb_scales(stage, law, theta, component).theta, looser / _STAGE
    return theta


def _relative_scale(site: Site) -> float:
    """Of its narrowest part."""
    parts = [(leaf.belief.scale, leaf.belief.loc - site.offset) for leaf in leaves_of(site.belief)]
    return min(scale / abs(loc) if loc else np.inf for scale, loc in parts)


def _rank(sites: list[Site]) -> int:
    rows = [site.weights / (np.linalg.norm(site.weights) or 1) for site in sites]
    return int(np.linalg.matrix_rank(np.array(rows))) if rows else 0
