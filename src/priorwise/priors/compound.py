"""Standard densities that may be skewed or have several peaks: sums of shapes, each in its place.

g(z) = Σ weight × shape((z - centre) / width) / width
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Shape, ShapePart

_UNDERFLOW = -600.0  # a log odds below which a tail is taken from its asymptote


@dataclass(frozen=True)
class LogitBetaShape(Shape):
    """The law of z = (logit(p) - mode) / width for p ~ Beta(a, b). It bends at 0 like a normal."""

    a: float
    b: float

    @property
    def mode(self) -> float:
        return math.log(self.a / self.b)

    @property
    def width(self) -> float:
        return math.sqrt(1 / self.a + 1 / self.b)

    @property
    def kink(self) -> float:
        """A small a or b leaves a corner, about one unit of log odds across."""
        return min(1.0, 1 / self.width)

    @property
    def symmetric(self) -> bool:
        return False

    def log_density(self, z: Floats) -> Floats:
        return log_logit_beta(self.mode + self.width * z, self.a, self.b) + math.log(self.width)

    def tail(self, z: Floats) -> Floats:
        """P(Z > z), for z of either sign."""
        log_odds = self.mode + self.width * z
        upper = _beta_below(-np.abs(log_odds), self.b, self.a)
        return np.where(log_odds > 0, upper, 1 - _beta_below(-np.abs(log_odds), self.a, self.b))


def log_logit_beta(log_odds: Floats, a: float, b: float) -> Floats:
    """The log density of logit(p), for p ~ Beta(a, b)."""
    kernel = a * special.log_expit(log_odds) + b * special.log_expit(-log_odds)
    return kernel - special.betaln(a, b)


def _beta_below(log_odds: Floats, a: float, b: float) -> Floats:
    far = np.exp(np.minimum(a * log_odds - math.log(a) - special.betaln(a, b), 0))
    return np.where(log_odds < _UNDERFLOW, far, special.betainc(a, b, special.expit(log_odds)))


@dataclass(frozen=True)
class CompoundShape(Shape):
    """The sum of these terms, whose weights add up to one."""

    terms: tuple[ShapePart, ...]

    @property
    def parts(self) -> tuple[ShapePart, ...]:
        return self.terms

    @property
    def symmetric(self) -> bool:
        return False

    def log_density(self, z: Floats) -> Floats:
        return np.logaddexp.reduce([part.log_density(z) for part in self.terms])


def parts_of(shape: Shape) -> tuple[ShapePart, ...]:
    """A shape that has none is its own one part."""
    return shape.parts or (ShapePart(1.0, 0.0, 1.0, shape),)


def below_and_above(shape: Shape, z: Floats) -> Floats:
    """P(Z < z) and P(Z > z) for each part, each in full digits: (2, parts, ...)."""
    found = []
    for _, centre, width, own in parts_of(shape):
        at = (z - centre) / width
        if isinstance(own, LogitBetaShape):
            found.append([LogitBetaShape(own.b, own.a).tail(-at), own.tail(at)])
        else:
            tail = own.tail(np.abs(at))
            found.append([np.where(at < 0, tail, 1 - tail), np.where(at < 0, 1 - tail, tail)])
    return np.swapaxes(found, 0, 1)


def distribution(shape: Shape, z: Floats) -> Floats:
    """P(Z < z) and P(Z > z) of the whole: (2, ...)."""
    weights = [part.weight for part in parts_of(shape)]
    return np.minimum(np.average(below_and_above(shape, z), 1, weights), 1)


def quantile(shape: Shape, level: Floats) -> Floats:
    """By bisection of asinh(z), on the nearer tail."""
    low, high = np.full_like(level, -700.0), np.full_like(level, 700.0)
    for _ in range(70):
        middle = (low + high) / 2
        below, above = distribution(shape, np.sinh(middle))
        short = np.where(level < 0.5, below < level, above > 1 - level)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.select([level == 0, level == 1], [-np.inf, np.inf], np.sinh(high))


def draw(shape: Shape, count: int, generator: np.random.Generator) -> Floats:
    """Independent values of z."""
    parts, values = parts_of(shape), np.empty(count)
    chosen = generator.choice(len(parts), count, p=[part.weight for part in parts])
    for number, (_, centre, width, own) in enumerate(parts):
        size = np.count_nonzero(chosen == number)
        if isinstance(own, LogitBetaShape):  # log Gamma(a) is log Gamma(a + 1) + log(uniform) / a
            shapes = np.array([[own.a], [own.b]])
            logs = np.log(generator.gamma(shapes + 1, size=(2, size)))
            logs -= generator.exponential(size=(2, size)) / shapes
            z = (logs[0] - logs[1] - own.mode) / own.width
        else:
            z = own.inverse_tail((1 - generator.random(size)) / 2) * generator.choice([-1, 1], size)
        values[chosen == number] = centre + width * z
    return values


def log_ceiling(shape: Shape) -> float:
    """A bound on log g, which for one part is its peak."""
    peaks = [part.log_density(np.array(part.centre)) for part in parts_of(shape)]
    return float(np.logaddexp.reduce(peaks))
