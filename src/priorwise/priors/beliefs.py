"""Beliefs about a value. They differ only in their tails, which decide what a conflict does."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.priors import checks
from priorwise.priors.base import Belief, NormalShape, Shape, prior
from priorwise.priors.shapes import CTNShape, LPTNShape, MixtureShape, StudentShape


@prior
class Normal(Belief):
    """A normal with standard deviation `scale`. In a conflict it forces a compromise."""

    @property
    def shape(self) -> Shape:
        return NormalShape()


@prior
class Student(Belief):
    """Student's t. In a conflict it gives way, though never wholly."""

    df: float = 4

    tail_parameter: ClassVar[str] = "df"

    def __post_init__(self) -> None:
        self._check("df", checks.positive)
        super().__post_init__()

    @property
    def shape(self) -> Shape:
        return StudentShape(self.df)


@prior
class LPTN(Belief):
    """The log-Pareto-tailed normal: N(loc, scale²) on its central `rho`, with very heavy tails.

    It acts as a normal while the data allow, and is discarded when they lie far from `loc`.
    """

    rho: float = 0.95

    tail_parameter: ClassVar[str] = "rho"

    def __post_init__(self) -> None:
        self._check("rho", checks.number, math.erf(math.sqrt(0.5)), 1)  # so that the kink is over 1
        super().__post_init__()

    @property
    def shape(self) -> Shape:
        return LPTNShape(self.rho)


@prior
class CTN(Belief):
    """The constant-tailed normal: N(loc, scale²) on its central `rho`, and level beyond.

    It is discarded when `loc` is far off or `scale` is too small. It is improper.
    """

    rho: float = 0.98

    tail_parameter: ClassVar[str] = "rho"

    def __post_init__(self) -> None:
        self._check("rho", checks.number, 0, 1)
        super().__post_init__()

    @property
    def shape(self) -> Shape:
        return CTNShape(self.rho)


@prior
class RobustMixture(Belief):
    """weight × N(loc, scale²) + (1 - weight) × N(loc, wide_scale²).

    `wide_scale` is ten times `scale` unless it is given.
    """

    weight: float = 0.8
    wide_scale: float | None = None

    tail_parameter: ClassVar[str] = "weight"

    def __post_init__(self) -> None:
        self._check("weight", checks.share)
        if self.wide_scale is not None:
            self._check("wide_scale", checks.positive)
        super().__post_init__()

    @property
    def shape(self) -> Shape:
        width = 10.0 if self.wide_scale is None else self.wide_scale / self.scale
        return MixtureShape(self.weight, width)

    def _scale_for(self, half_width: float, mass: float) -> float:
        if self.wide_scale is None:
            return super()._scale_for(half_width, mass)
        normal = NormalShape()
        left = mass - (1 - self.weight) * normal.tail(np.asarray(half_width / self.wide_scale))
        if not 0 < left < self.weight / 2:
            raise PriorwiseError(
                "No scale gives a RobustMixture that interval with this weight and wide_scale. "
                "Raise the weight, bring wide_scale nearer to the interval's size, or leave it out."
            )
        return float(half_width / normal.inverse_tail(left / self.weight))
