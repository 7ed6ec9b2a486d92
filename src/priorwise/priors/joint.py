"""Priors on several coefficients at once: what they are told, and what they answer."""

from __future__ import annotations

import reprlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import NormalShape, Prior, Shape, Spread


class Columns(ABC):
    """The columns X that a joint prior was given."""

    names: tuple[str, ...]
    count: float  # of rows, or of trials
    sd: Floats  # each column's standard deviation; a constant one has its size instead
    family: str  # in words, such as "the poisson family"
    has_sigma: bool
    gaussian: bool

    @abstractmethod
    def information_root(self, prior: Prior) -> Floats:
        """A triangle R with R'R = X'X, for X centred if an intercept stands outside it."""

    @abstractmethod
    def least_squares(self, prior: Prior) -> tuple[Floats, float]:
        """Their coefficients, and the residual sum of squares, in the whole model's fit."""

    def spread_out(self, values: Any, what: str) -> Floats:
        """One number for each column, from a number or a list of the right length."""
        if np.ndim(values) and len(values) != len(self.names):
            raise PriorwiseError(
                f"{what} has {len(values)} entries for {len(self.names)} coefficients. "
                f"Give one for each of {reprlib.repr(list(self.names))}, in that order."
            )
        return np.broadcast_to(np.asarray(values, float), len(self.names)).copy()


@dataclass(frozen=True)
class Tuning:
    """The scale s of a joint prior, known or learned. Users know s ** power by this name."""

    name: str
    prior: Spread | float  # on s
    power: float = 1.0
    rule: str | None = None
    default: bool = False


@dataclass(frozen=True, eq=False)
class Part:
    """The entries of root @ (β - mean) / s are independent, of one shape.

    Here s is the tuning's scale (or 1), times sigma in a family that has one.
    """

    root: Floats  # a vector stands for a diagonal
    mean: Floats | float = 0.0
    shape: Shape = NormalShape()  # noqa: RUF009 - it is immutable
    tuning: Tuning | None = None
    only: int | None = None  # the place of the one column that it covers, if not all of them
    sigma: Spread | None = None  # a prior on sigma that comes with it
    uses_response: bool = False


class Joint(Prior, ABC):
    """A prior on a block of coefficients."""

    @abstractmethod
    def parts(self, columns: Columns) -> list[Part]:
        """This prior on those columns, as independent parts."""

    @property
    def size(self) -> int | None:
        """The number of coefficients that it was written for, if that may count an intercept."""
        return None

    def _require_sigma(self, columns: Columns) -> None:
        if not columns.has_sigma:
            raise PriorwiseError(
                f"{type(self).__name__} is measured in the errors' sigma, which "
                f"{columns.family} lacks. Use Ridge(), or Normal(loc, scale) beliefs."
            )


def setting(value: object, what: str) -> Spread | float | None:
    """Check a quantity that is fixed by a number, learned under a prior, or left to the default."""
    if isinstance(value, Spread) and value.proper:
        return value
    if isinstance(value, Prior):
        raise PriorwiseError(
            f"{what} can be learned only under a proper prior for a positive quantity, such as "
            f"HalfCauchy(1) or Gamma(1, 1), not {value!r}."
        )
    return None if value is None else checks.positive(value, what)


def as_scale(value: Spread | float, power: float) -> Spread | float:
    """A setting for s ** power, as a setting for s."""
    return value.on_power(power) if isinstance(value, Spread) else float(value ** (1 / power))
