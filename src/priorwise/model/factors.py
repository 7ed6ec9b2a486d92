"""A model's priors on its coefficients, as one list of one-dimensional factors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.model.model import Bound, Model
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.base import Shape, Spread


@dataclass(frozen=True, eq=False)
class Factor:
    """The density g((weights @ β - loc) / s) / s, where s is `width` times some learned scales."""

    key: str
    weights: Floats
    loc: float
    width: float
    shape: Shape
    scales: tuple[int, ...]  # their places in the model
    per_sigma: bool


def factors_of(model: Model) -> tuple[Factor, ...]:
    """One for each site, and for each row of each block."""

    def factor(
        key: str, weights: Floats, loc: float, width: float, shape: Shape, scales: list[int]
    ) -> Factor:
        priors = {at: model.scales[at].prior for at in scales}
        known = [prior for prior in priors.values() if not isinstance(prior, Spread)]
        learned = tuple(at for at, prior in priors.items() if isinstance(prior, Spread))
        return Factor(key, weights, loc, width * float(np.prod(known)), shape, learned, 0 in scales)

    found = []
    for site in model.sites:
        belief = site.belief
        scales = [0] * belief.per_sigma
        found.append(factor(site.key, site.weights, belief.loc, belief.scale, belief.shape, scales))
    for block in model.blocks:
        root = np.diag(block.root) if block.root.ndim == 1 else block.root
        rows = np.zeros((len(root), len(model.names)))
        rows[:, block.columns] = root
        scales = [0] * block.per_sigma + ([] if block.scale is None else [block.scale])
        for weights, loc in zip(rows, root @ block.mean, strict=True):
            found.append(factor(block.key, weights, loc, 1.0, block.shape, scales))
    return tuple(found)


def outside(bounds: tuple[Bound, ...], beta: Floats) -> Booleans:
    """Which points break a bound. The coefficients lie along the second axis."""
    broken = np.zeros(beta.shape[:1] + beta.shape[2:], bool)
    for bound in bounds:
        broken |= (beta[:, bound.column] < bound.low) | (beta[:, bound.column] > bound.high)
    return broken
