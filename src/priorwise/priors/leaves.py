"""What a mixture and a Beta share: each is a weighted list of beliefs with no others in them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from priorwise.numerics.arrays import Floats
from priorwise.priors import checks, compound
from priorwise.priors.base import Belief, Shape, ShapePart, prior
from priorwise.priors.compound import CompoundShape


class Leaf(NamedTuple):
    """A belief with no others in it, and its share of the whole."""

    weight: float
    belief: Belief
    vague: bool


@prior
class Compound(Belief, ABC):
    """A belief that may be skewed or have several peaks. Its `loc` and `scale` describe it."""

    loc: float = field(init=False, compare=False)
    scale: float = field(init=False, compare=False)
    per_sigma: bool = field(default=False, init=False, compare=False)
    correct_trace: bool = field(default=False, init=False, compare=False)

    def __post_init__(self) -> None:
        self._check("label", checks.text)

    @property
    @abstractmethod
    def leaves(self) -> tuple[Leaf, ...]:
        """Those of positive weight."""

    @property
    def core(self) -> Belief:
        """What the data are checked against: no vague part, and no heavy tails."""
        return self

    @cached_property
    def shape(self) -> Shape:
        parts = []
        for weight, belief, _ in self.leaves:
            centre, width, own = (
                belief.standardised()
                if isinstance(belief, Compound)
                else (belief.loc, belief.scale, belief.shape)
            )
            place = (centre - self.loc) / self.scale, width / self.scale
            parts.append(ShapePart(weight, *place, own))
        plain = parts[0][:3] == (1, 0, 1) and parts[0].shape.symmetric
        return parts[0].shape if plain else CompoundShape(tuple(parts))

    @np.errstate(all="ignore")
    def cdf(self, value: ArrayLike, *, sigma: float = 1.0) -> Floats:
        z = (checks.floats(value) - self.loc) / self._width(sigma)
        return compound.distribution(self.shape, z)[0][()]

    @np.errstate(all="ignore")
    def ppf(self, probability: ArrayLike, *, sigma: float = 1.0) -> Floats:
        z = compound.quantile(self.shape, checks.probabilities(probability))
        return self.loc + self._width(sigma) * z

    def standardised(self) -> tuple[float, float, Shape]:
        """A centre and a width, and the shape that it has when measured from those."""
        return self.loc, self.scale, self.shape

    def shares(self, values: Floats, sigma: Any) -> Floats:
        """Each leaf's posterior weight, from draws of the key and of sigma."""
        logs = [np.log(w) + belief.logpdf(values, sigma=sigma) for w, belief, _ in self.leaves]
        return special.softmax(logs, axis=0).reshape(len(logs), -1).mean(axis=1)

    def replace(self, **changes: Any) -> Self:
        given = {item.name: getattr(self, item.name) for item in fields(self) if item.init}
        return type(self)(**given | changes)

    def _describe(self, loc: float, scale: float) -> None:
        object.__setattr__(self, "loc", float(loc))
        object.__setattr__(self, "scale", float(scale))

    def _asked(self, changes: dict[str, Any]) -> tuple[float, float]:
        """The loc and the scale among the changes, which lose them."""
        name = type(self).__name__
        loc = checks.number(changes.pop("loc", self.loc), f"{name}'s loc")
        return loc, checks.positive(changes.pop("scale", self.scale), f"{name}'s scale")


def leaves_of(belief: Belief) -> tuple[Leaf, ...]:
    """A plain belief is its own one leaf."""
    return belief.leaves if isinstance(belief, Compound) else (Leaf(1.0, belief, False),)
