"""The priors that a hazard's shape calls for."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.families.base import Family
from priorwise.families.hazards import ShapedHazards
from priorwise.model.defaults import AT_MEANS
from priorwise.model.defaults.risks import typical_time
from priorwise.model.describe import brief
from priorwise.model.layout import Layout
from priorwise.model.model import Block, Site
from priorwise.priors.base import Spread
from priorwise.priors.shapes import PositiveShape


def timed_sites(
    sites: list[Site], prepared: Prepared, family: Family, layout: Layout
) -> list[Site]:
    """The main formula's defaults, where a shape makes the predictor the log of H at a time of 1.

    That time has units, so the level's default moves to a typical one. Beside a formula for the
    shape the slopes depend on it too, and only flat priors do not.
    """
    if "shape" in family.further:
        return []
    if not isinstance(family, ShapedHazards) or not sites:
        return sites
    if not (level := sites[0]).key.endswith(AT_MEANS) and level.key != "Intercept":
        return sites
    assert prepared.rows is not None
    time, weights = typical_time(prepared.rows), level.weights.copy()
    weights[layout.ancillary[0]] = time
    key, belief = level.key.removesuffix(AT_MEANS), level.belief
    return [Site(key + AT_MEANS, weights, belief.replace(loc=belief.loc + time), True), *sites[1:]]


def shape_blocks(family: Family, layout: Layout, named: Collection[int]) -> list[Block]:
    """The prior on a hazard's shape. A belief about it takes the place of the default."""
    if not isinstance(family, ShapedHazards):
        return []
    assert isinstance(family.shape, Spread)
    (column,), default = layout.ancillary, family.stated("shape") is None
    if default and column in named:
        return []
    law, name = PositiveShape.of(family.shape), layout.names[column]
    label = brief(family.shape) + f" on {name}^2" * bool(family.shape.conjugate)
    root, mean = np.array([[1 / law.width], [law.loc]])
    return [Block(name, label + " (default)" * default, np.array([column]), root, mean, law, False)]
