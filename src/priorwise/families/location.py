"""Families in which the response is eta + sigma × error / √size."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.errors import NoPosteriorError
from priorwise.families.base import Family, Observed, normal_score
from priorwise.families.ties import Ties
from priorwise.numerics.arrays import Floats
from priorwise.numerics.tables import look_up, tabulate
from priorwise.priors import beliefs
from priorwise.priors.base import NormalShape, Shape, Spread
from priorwise.priors.shapes import LaplaceShape, LPTNShape, StudentShape
from priorwise.priors.spreads import Jeffreys

_OCTAVES = 200  # a missing-value code such as 1e38 is still only an outlier


class LocationScale(Family):
    """p(y) = g(z) √size / sigma, where z = (y - eta) √size / sigma."""

    scale_name = "sigma"
    location_scale = True
    _constant = 0.0  # the part of log g that the kernel leaves out

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return np.zeros(np.shape(response)) + (self._constant + 0.5 * np.log(size)) - log_scale

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        at_one = frequency @ self.normaliser(response, size, np.zeros(1))
        return at_one - frequency.sum() * log_scale

    def mean(self, eta: Floats) -> Floats:
        return eta

    def link(self, mean: Floats) -> Floats:
        return mean

    def start(self, response: Floats, size: Floats) -> Floats:
        return self.link(response)

    def default_scale_prior(self) -> Spread:
        return Jeffreys()

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        errors = self._errors(np.broadcast(eta, size, scale).shape, generator)
        return eta + scale / np.sqrt(size) * errors

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        score = self._normal_score((response - eta) * np.sqrt(size) / scale)
        return score, score

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return special.ndtr(self.normal_scores(value, eta, size, scale)[0])

    def _normal_score(self, z: Floats) -> Floats:
        """The normal error that lies as far in its tail as this one."""
        return z

    @abstractmethod
    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        """Draws from g."""


class NormalErrors(LocationScale):
    shape = NormalShape()
    _constant = -0.5 * math.log(2 * math.pi)

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        precision = math.exp(-2.0 * log_scale)
        for i in range(count):
            residual = response[i] - eta[i]
            pull = residual * size[i] * precision
            density[i] = -0.5 * pull * residual
            slope[i] = pull
            scale_slope[i] = pull * residual

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        precision = size * np.exp(-2 * log_scale)
        return precision * (self.link(response) - eta), precision[None, None]

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        return (size / scale**2)[None, None]

    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        return generator.standard_normal(shape)


@dataclass(frozen=True)
class Gaussian(NormalErrors):
    """Normal errors, whose standard deviation is sigma."""

    name = "gaussian"
    gaussian = True

    def describe(self) -> str:
        return "Gaussian errors"


@functools.lru_cache(maxsize=16)
def _table(shape: Shape) -> Floats:
    return tabulate(shape.log_density, shape.kink, _OCTAVES)


class HeavyTailed(LocationScale):
    """Errors whose density g reaches the kernel as a table."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The standard density g."""

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        per_sigma = math.exp(-log_scale)
        weighted = False  # asked once, or the compiler takes every row's root to avoid a branch
        for i in range(count):
            weighted |= size[i] != 1.0
            slope[i] = per_sigma
        if weighted:
            for i in range(count):
                slope[i] *= math.sqrt(size[i])
        for i in range(count):
            per_unit = slope[i]
            z = (response[i] - eta[i]) * per_unit
            value, derivative = look_up(options, 0, z)
            density[i] = value
            slope[i] = -derivative * per_unit
            scale_slope[i] = -derivative * z

    def options(self) -> Floats:
        return _table(self.shape)

    def _normal_score(self, z: Floats) -> Floats:
        return np.copysign(normal_score(self.shape.tail(np.abs(z))), z)

    def row_weights(self, z: Floats) -> Floats:
        # min(1, ψ(z)/z), where ψ = -g'/g is a row's pull on eta, and is z for normal errors.
        far = np.maximum(np.abs(z), 1e-3).reshape(1, -1)
        zeros = np.zeros(far.size)
        pull = self.evaluate(-far, zeros, zeros + 1, np.zeros(1))[1]
        return np.minimum(1, pull / far).reshape(np.shape(z))


@dataclass(frozen=True)
class Student(HeavyTailed):
    """Student's t errors, whose scale is sigma. `df` is a number, or a prior to learn it under."""

    df: Spread | float = 4

    name = "student"
    parameters = ("df",)
    log_concave = False

    def __post_init__(self) -> None:
        if not isinstance(self.df, Spread):
            beliefs.Student(0, 1, self.df)  # refuses what the belief of that shape refuses
        elif not self.df.proper:
            raise NoPosteriorError(
                f"No posterior exists: {self.df!r} on df is improper, and the likelihood levels "
                "off as df grows. Give it a proper prior, such as Gamma(2, 0.1)."
            )

    def with_formulas(self, names: Collection[str]) -> Family:
        from priorwise.families.learned_df import LearnedStudent

        if isinstance(self.df, Spread):
            return LearnedStudent(self.df).with_formulas(names)
        return super().with_formulas(names)

    @property
    def shape(self) -> StudentShape:
        return StudentShape(float(self.df))  # type: ignore[arg-type]

    def describe(self) -> str:
        return f"Student errors with {self.df:g} degrees of freedom"

    def scale_floor(self, rows: Observed) -> float:
        # Near zero, sigma's density is sigma^(df × missed - surplus - 1). Keep a margin of two.
        ties = Ties.find(rows)
        return ties.floor if 2 * ties.surplus >= max(self.shape.df * ties.missed, 1) else 0.0

    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        return generator.standard_t(self.shape.df, shape)


@dataclass(frozen=True)
class Laplace(HeavyTailed):
    """Errors of density exp(-|z|)/2, whose scale is sigma: regression for the median."""

    name = "laplace"

    @property
    def shape(self) -> Shape:
        return LaplaceShape()

    def describe(self) -> str:
        return "Laplace errors"

    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        return generator.laplace(size=shape)


@dataclass(frozen=True)
class LPTN(HeavyTailed):
    """Errors that are normal on a central interval of probability `rho`, and log-Pareto beyond."""

    rho: float = 0.95

    name = "lptn"
    log_concave = False

    def __post_init__(self) -> None:
        beliefs.LPTN(0, 1, self.rho)  # refuses what the belief of that shape refuses

    @property
    def shape(self) -> Shape:
        return LPTNShape(float(self.rho))

    def describe(self) -> str:
        return f"LPTN errors with rho = {self.rho:g}"

    def scale_floor(self, rows: Observed) -> float:
        return Ties.find(rows).floor

    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        size = self.shape.inverse_tail((1 - generator.random(shape)) / 2)
        return np.minimum(size, 1e150) * generator.choice([-1.0, 1.0], shape)
