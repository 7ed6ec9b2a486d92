"""What the engine asks of a prior. It never asks for a prior's name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from priorwise.numerics.arrays import Floats


class Shape(ABC):
    """A standard density g(z), symmetric and falling away from zero. Hashable, by its values."""

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """log g(z)."""

    @property
    def kink(self) -> float:
        """The one |z| > 0 at which the slope may jump; any typical |z| if it never does."""
        return 1.0

    @property
    def proper(self) -> bool:
        """Whether g integrates to one."""
        return True

    @property
    def normal(self) -> bool:
        """Whether g is the standard normal, which allows closed forms."""
        return False


@dataclass(frozen=True)
class NormalShape(Shape):
    """g(z) = exp(-z²/2) / √(2π)."""

    def log_density(self, z: Floats) -> Floats:
        return -0.5 * (np.square(z) + np.log(2 * np.pi))

    @property
    def normal(self) -> bool:
        return True


class Belief(ABC):
    """A belief about a value: the density g((value - loc)/s)/s, with s = scale (× sigma)."""

    loc: float
    scale: float
    per_sigma: bool
    correct_trace: bool
    label: str | None

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The standard density g."""


class Spread(ABC):
    """A prior on a positive scale: sigma, a dispersion, or the scale of a block or group."""

    @abstractmethod
    def log_density(self, log_scale: Floats) -> Floats:
        """The log density of the scale's logarithm, normalised if it is proper."""

    @property
    def proper(self) -> bool:
        return True

    @property
    def conjugate(self) -> tuple[float, float] | None:
        """(df, SS) if the log density is -df log(scale) - SS/(2 scale²) + constant."""
        return None
