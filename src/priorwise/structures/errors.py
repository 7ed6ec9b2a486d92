"""Normal errors that depend on each other within a series: e ~ N(0, sigma² D R(φ) D).

D holds 1/√size. Series are independent. A structure states R between any two times, which is all
that results need. For the sampler it also writes e'R⁻¹e as Σ |W_P u|² over units u, each a short
linear map of the errors, whose whitening W_P depends on φ and only on the unit's pattern P.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from priorwise.data.rows import SeriesRows
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread

WHITEN, PULL_BACK = np.array([0, 1])
_NUMBERS = types.CPointer(types.float64)
SIGNATURE = types.void(types.int64, types.CPointer(types.int64), *[_NUMBERS] * 5)


class Parameter(NamedTuple):
    """What the model makes a hyperparameter of."""

    name: str
    prior: Spread | float
    transform: str
    default: bool
    tilt: float = 0.0


class Pattern(NamedTuple):
    """Units of one pattern."""

    units: Floats  # (units, entries of each, the table's columns)
    rows: Integers  # for each unit, a row of its series


class Kernel(NamedTuple):
    """A covariance for compiled code. `function` is a plain loop over bare pointers:

        function(job, layout, values, work, roots, squares, out)

    WHITEN writes each pattern's W, square and lower triangular, in `roots`, and log |R| in out[0].
    PULL_BACK follows it. It reads each pattern's sum of squares and products of W u, and a number
    c in out[0]. It writes in `out` the gradient of c log |R| - Σ |W u|² / 2 by the values.
    """

    function: Callable[..., None]
    layout: Integers
    loadings: Floats  # its values are this times the unconstrained hyperparameters of `scales`
    scales: Integers
    work: int  # the numbers that it needs there


@dataclass(frozen=True, eq=False)
class Errors(ABC):
    """`values` are always those of all the model's hyperparameters, along the last axis."""

    name: str  # as it is written in the formula
    first: int  # the place of its first hyperparameter

    stationary: ClassVar[bool]  # whether R depends only on the steps between two times

    @property
    @abstractmethod
    def scales(self) -> range:
        """The places of its hyperparameters."""

    @property
    @abstractmethod
    def neighbours(self) -> int:
        """How many of the nearest rows on one side tell all that the series does of a row."""

    @abstractmethod
    def parameters(
        self, given: Mapping[str, Any], series: SeriesRows, matrix: Floats
    ) -> list[Parameter]:
        """Its hyperparameters, with the priors given under their keys or else the defaults."""

    @abstractmethod
    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        """R, (draws, ...), between times that broadcast, for values (draws, all)."""

    @abstractmethod
    def patterns(self, series: SeriesRows, table: Floats) -> tuple[list[Pattern], Kernel]:
        """The units of each column of a table (rows, columns)."""

    @abstractmethod
    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        """Its own unconstrained hyperparameters, roughly."""

    @abstractmethod
    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        """Other such values, (starts, own), small and large, near which there may be a mode."""

    @abstractmethod
    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        """Tables [X y] that must not fit exactly, or R could be singular; each with the cause."""

    @property
    def shown(self) -> dict[str, int]:
        """The names of the `reported`, each with a hyperparameter that is learned if it is."""
        return {}

    def reported(self, values: Floats) -> dict[str, Floats]:
        """The parameters that users see in the place of its hyperparameters, if they differ."""
        return {}

    def from_reported(self, given: Mapping[str, Floats]) -> dict[str, Floats]:
        """Its hyperparameters by name, and sigma if that follows, from the `reported` ones."""
        return {}
