"""What a formula asks of a curve, and of each of its parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from numba import types

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.compiler import callback
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Beta, Spread, checks
from priorwise.priors.beta import LogitBeta
from priorwise.priors.parse import read_parameter

CURVES: dict[str, type[Curve]] = {}  # every one that has been defined, by its name in formulas

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.int64, _POINTER, types.float64, _POINTER, _POINTER)
_POSITIVE = "one proper prior on a positive number, such as Gamma(3, 0.03) or LogNormal(4.6, 0.5)"


@dataclass(frozen=True)
class Parameter:
    """One of a curve's parameters.

    Args:
        name: Users know it by this and the curve's column, as in `half(tv)`.
        prior: Its default: a prior for a spread if it is positive, or a `Beta` if it is a share.
    """

    name: str
    prior: Spread | Beta

    @property
    def transform(self) -> str:
        return "logit" if isinstance(self.prior, Beta) else "log"

    def read(self, value: Any, what: str) -> Spread | float:
        """Check what was given for it: a prior, its text, or a known value."""
        if self.transform == "log":
            value = read_parameter(value, what, Spread, _POSITIVE)
            if isinstance(value, Spread) and not value.proper:
                raise PriorwiseError(f"{what} takes a known number or {_POSITIVE}, not {value!r}.")
            return value if isinstance(value, Spread) else checks.positive(value, what)
        if isinstance(value := read_parameter(value, what, Beta, "one Beta(a, b)"), Beta):
            return LogitBeta(value.a, value.b)
        if not 0 <= (found := checks.number(value, what)) < 1:
            raise PriorwiseError(f"{what} must be at least 0 and below 1, not {found:g}.")
        return found

    def typical(self, prior: Spread) -> float:
        """The value at a prior's mode."""
        return float(f"{TRANSFORMS[self.transform].constrain(prior.mode(self.transform)):.6g}")


class Curve(ABC):
    """y[i] = f(x[i], y[i - 1]; theta). Defining a subclass lets formulas call it by its `name`.

    The arguments of its constructor, if it has any, are the call's options.
    """

    name: ClassVar[str]
    carries: ClassVar[bool] = False  # y[i] depends on y[i - 1], so the call names a time as well
    needs: ClassVar[str] = "values that are not negative"  # what `accepts` asks, for the error

    kernel: Callable[..., None]
    """A static method of plain loops, compiled on first use:

        kernel(count, x, before, theta, y)

    It writes y[i] for each i below count, along one series in the order of time. `before` stands
    for y[-1], and `theta` holds the parameters. The arrays arrive as bare pointers, and x may be y.
    """

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            CURVES[cls.name] = cls

    @abstractmethod
    def parameters(self, x: Floats) -> tuple[Parameter, ...]:
        """With default priors that suit these values of its input, or else a ValueError."""

    def accepts(self, x: Floats) -> Booleans:
        """Which values of its input it is defined for."""
        return x >= 0

    @property
    def address(self) -> int:
        """Where its compiled kernel lives in this process."""
        return int(callback(self.kernel, _SIGNATURE).address)
