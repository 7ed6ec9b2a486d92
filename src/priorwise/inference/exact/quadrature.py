"""The adaptive trapezium rule (Trefethen and Weideman 2014), over the logarithm x of a scale:

    ∫ f(x) dx ≈ step × Σ f(k × step).

On a smooth density that dies away, the rule's error falls exponentially with the step. Every
local peak is followed until it is resolved, so a narrow second mode is not lost. Gauss rules
(Golub and Welsch 1969) can then do the lattice's work with a few points.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Booleans, Floats, Integers

LogDensity = Callable[[Floats], Floats]

_REACH = 120.0  # scales from 1e-52 to 1e52; beyond, a tail is taken to be a power law
_FIRST_STEP = 0.5
_NEGLIGIBLE = 30.0  # below the peak, in logarithms
_SLIGHT = 8.0
_SHARPEST = 0.3  # the largest second difference of a resolved peak
_FINEST_STEP = 1e-7
_FINER = 8
_SIZES = (4, 6, 9, 13, 19)  # of the Gauss rules


@dataclass(frozen=True, eq=False)
class Lattice:
    """The points index × step that hold the mass of a density."""

    log_density: LogDensity
    index: Integers
    step: float

    @property
    def points(self) -> Floats:
        return self.index.astype(float) * self.step

    @cached_property
    def values(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.fmax(self.log_density(self.points), -1e300)

    @cached_property
    def log_masses(self) -> Floats:
        """Each point's share of the integral. An end point takes the tail beyond it."""
        masses = self.values + np.log(self.step)
        for end, inner in ((0, 1), (-1, -2)) if len(masses) > 1 else ():
            if abs(self.points[end]) >= _REACH and masses[end] < masses[inner]:
                masses[end] -= np.log(-np.expm1(masses[end] - masses[inner]))
        return masses

    @cached_property
    def log_integral(self) -> float:
        return float(np.logaddexp.reduce(self.log_masses))

    @cached_property
    def weights(self) -> Floats:
        return special.softmax(self.log_masses)

    def subdivided(self, factor: int, kept: Booleans | slice = slice(None)) -> Lattice:
        """A lattice `factor` times finer, without filling the gaps between runs of kept points."""
        index = self.index[kept]
        starts = index[:-1][np.diff(index) == 1]
        index = np.union1d(starts[:, None] * factor + np.arange(factor), index * factor)
        return Lattice(self.log_density, index, self.step / factor)

    @cached_property
    def finer(self) -> Lattice:
        return self.subdivided(_FINER)

    @cached_property
    def _normal_scores(self) -> Floats:
        """The distribution function on the finer lattice, on a scale where it is nearly linear."""
        weights = self.finer.weights
        below = np.cumsum(weights) - weights / 2 - np.gradient(weights) / 12  # Euler-Maclaurin
        return special.ndtri(np.maximum.accumulate(np.clip(below, 1e-300, 1 - 1e-16)))

    def cdf(self, value: Floats) -> Floats:
        scores = np.interp(value, self.finer.points, self._normal_scores, -np.inf, np.inf)
        return special.ndtr(scores)

    def from_normal(self, score: Floats) -> Floats:
        """The quantiles that match these quantiles of the standard normal."""
        return np.interp(score, self._normal_scores, self.finer.points)


def _peaks(index: Integers, values: Floats) -> tuple[Booleans, Floats]:
    """The local peaks that may hide real mass, and the second difference at each point."""
    bend = np.zeros(len(index))
    bend[1:-1] = np.where(index[2:] - index[:-2] == 2, -np.diff(values, 2), 0)
    peak = np.zeros(len(index), bool)
    peak[1:-1] = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
    return peak & (values + bend > values.max() - _NEGLIGIBLE), bend


def cover(log_density: LogDensity, information: LogDensity = np.zeros_like) -> Lattice | None:
    """A lattice that integrates the density, or None if the integral is infinite.

    `information` is the squared rate, in its own sds, at which a law that depends on the scale
    moves. The steps resolve that too, which matters where two modes merge into a flat top.
    """
    last = int(_REACH / _FIRST_STEP)
    lattice = Lattice(log_density, np.arange(-last, last + 1), _FIRST_STEP)
    for end, inner in ((0, 1), (-1, -2)):
        if lattice.values[end] > max(lattice.values[inner] - 1e-6, -1e15):
            return None
    while True:
        step, depth = lattice.step, lattice.values.max() - lattice.values
        peak, bend = _peaks(lattice.index, lattice.values)
        wanted = peak | (depth <= _NEGLIGIBLE)
        fastest = information(lattice.points[depth <= _SLIGHT]).max()
        sharpest = max(bend[peak].max(initial=0), 0.4 * fastest * step**2)
        if step < _FIRST_STEP and (sharpest <= _SHARPEST or step < _FINEST_STEP):
            return Lattice(log_density, lattice.index[wanted], step)
        factor = int(np.clip(np.ceil(1.1 * np.sqrt(sharpest / _SHARPEST)), 2, 16))
        lattice = lattice.subdivided(factor, np.convolve(wanted, np.ones(5), "same") > 0)


def _gauss_rules(values: Floats, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Rules of growing size for a discrete law, by Lanczos and Golub-Welsch."""
    basis = np.sqrt(weights)[None]
    while len(basis) < min(_SIZES[-1], len(values) // 2):
        following = basis[-1] * values
        for _ in range(2):
            following -= (basis @ following) @ basis
        if not (length := np.linalg.norm(following)) > 0:
            return
        basis = np.vstack([basis, following / length])
        if len(basis) in _SIZES:
            nodes, vectors = np.linalg.eigh((basis * values) @ basis.T)
            yield nodes.clip(values.min(), values.max()), vectors[0] ** 2


def smaller_rules(points: Floats, weights: Floats, middle: float) -> list[tuple[Floats, Floats]]:
    """Candidates, smallest first: Gauss in the points, and in a shrinkage that is ½ at `middle`."""
    lost = special.expit(2 * (middle - points)).clip(1e-300, 1 - 1e-15)
    rules = [(middle - special.logit(at) / 2, mass) for at, mass in _gauss_rules(lost, weights)]
    return sorted([*rules, *_gauss_rules(points, weights)], key=lambda rule: len(rule[0]))
