"""Draws from one-dimensional densities, by inverting their distribution functions on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from priorwise.model.factors import PriorFactor
from priorwise.numerics.arrays import Floats
from priorwise.priors.compound import parts_of

LARGEST = 1e150  # of a standard draw or a scale, so that their product is finite
_POINTS = 20_001


@dataclass(frozen=True, eq=False)
class GridLaw:
    """A law whose log density is linear between the points of a grid."""

    grid: Floats
    height: Floats  # the log density there, less its largest
    cumulative: Floats

    @classmethod
    def on(cls, grid: Floats, log_density: Floats) -> GridLaw:
        log_density = np.fmax(log_density - np.nanmax(log_density), -700)
        rise = np.diff(log_density)
        mass = np.diff(grid) * np.exp(log_density[:-1]) * exprel(rise)
        return cls(grid, log_density, np.append(0, mass.cumsum()) / mass.sum())

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        at = np.searchsorted(self.cumulative[:-1], generator.random(count), "right") - 1
        rise = self.height[at + 1] - self.height[at]
        rise[np.abs(rise) < 1e-9] = 1e-9
        share = np.log1p(generator.random(count) * np.expm1(rise)) / rise
        return self.grid[at] + share * (self.grid[at + 1] - self.grid[at])

    def log_height(self, value: Floats) -> Floats:
        return np.interp(value, self.grid, self.height, -np.inf, -np.inf)


def law_of_logs(log_density: Callable[[Floats], Floats], floor: float = 0.0) -> GridLaw:
    """The law of the logarithm of a scale that is at least `floor`."""
    grid = np.linspace(np.log(max(floor, 1 / LARGEST)), np.log(LARGEST), _POINTS)
    values = log_density(grid)
    held = np.flatnonzero(values >= values.max() - 40)
    grid = np.linspace(grid[max(held[0] - 1, 0)], grid[min(held[-1] + 1, _POINTS - 1)], _POINTS)
    return GridLaw.on(grid, log_density(grid))


def narrowest(factor: PriorFactor) -> float:
    """The width of its narrowest part."""
    return abs(factor.width) * min(part.width for part in parts_of(factor.shape))


def law_of_product(factors: Sequence[PriorFactor], low: float, high: float) -> GridLaw:
    """The law of x between two limits, when its density is Π g((x - loc) / width)."""
    reach = np.sinh(np.append(np.linspace(0, 8, 2000), np.linspace(8, np.log(LARGEST), 4000)))
    centres = [f.loc + f.width * part.centre for f in factors for part in parts_of(f.shape)]
    marks = [*centres, *filter(np.isfinite, (low, high))]
    unit = min(map(narrowest, factors), default=high - low)
    steps = unit * np.concatenate([-reach, reach])
    grid = np.append(np.add.outer(marks, steps), np.linspace(min(marks), max(marks), _POINTS))
    grid = np.unique(grid.clip(low, high))
    with np.errstate(over="ignore"):
        terms = (factor.shape.log_density((grid - factor.loc) / factor.width) for factor in factors)
        return GridLaw.on(grid, sum(terms, np.zeros(len(grid))))
