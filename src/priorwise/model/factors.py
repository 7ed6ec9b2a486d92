"""A model's priors on its coefficients, as one list of one-dimensional factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.model.model import Bound, Model
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.base import Shape, Spread


@dataclass(frozen=True, eq=False)
class PriorFactor:
    """The density g((weights @ β - loc) / s) / s, where s is `unit` times up to two scales."""

    key: str
    weights: Floats
    loc: float
    unit: float
    shape: Shape
    per_sigma: bool
    owner: int | None  # the other scale's place in the model
    width: float  # the unit times those of the two that are known
    scales: tuple[int, ...]  # and the places of the others


def factors_of(model: Model) -> tuple[PriorFactor, ...]:
    """One for each site, and for each row of each block.

    Their product lacks the blocks' determinants, and any block that has a covariance.
    """

    def scaled(unit: float, shape: Shape, per_sigma: bool, owner: int | None) -> tuple[Any, ...]:
        width, varying = unit, []
        for at in [0] * per_sigma + ([] if owner is None else [owner]):
            scale = model.hyperparameters[at]
            if isinstance(scale.prior, Spread) or scale.weights is not None:
                varying.append(at)
            else:
                width *= scale.prior
        return unit, shape, per_sigma, owner, width, tuple(varying)

    found = []
    for site in model.sites:
        belief = site.belief
        law = scaled(belief.scale, belief.shape, belief.per_sigma, None)
        found.append(PriorFactor(site.key, site.weights, site.loc, *law))
    for block in (block for block in model.blocks if not block.covariance):
        law = scaled(1.0, block.shape, block.per_sigma, block.scale)
        rows = block.equations(len(model.names))
        found += [PriorFactor(block.key, row[:-1], row[-1], *law) for row in rows]
    return tuple(found)


def outside(bounds: tuple[Bound, ...], beta: Floats) -> Booleans:
    """Which points break a bound. The coefficients lie along the second axis."""
    broken = np.zeros(beta.shape[:1] + beta.shape[2:], bool)
    for bound in bounds:
        broken |= (beta[:, bound.column] < bound.low) | (beta[:, bound.column] > bound.high)
    return broken
