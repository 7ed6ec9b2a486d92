"""What the engine asks of a prior. It never asks for a prior's name."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks

if TYPE_CHECKING:
    from priorwise.priors.mixture import Mixture

_Class = TypeVar("_Class", bound=type)

# A value that overflows or underflows lies so far out that the limit is the right answer.
_far_values = np.errstate(all="ignore")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def prior(cls: _Class) -> _Class:
    """Make a frozen dataclass that refuses unknown or missing options with a `PriorwiseError`."""
    made: Any = dataclass(frozen=True, repr=False)(cls)
    initialise = made.__init__

    @functools.wraps(initialise)
    def checked(self: Any, /, *values: Any, **options: Any) -> None:
        try:
            initialise(self, *values, **options)
        except TypeError:
            check_call(cls.__name__, cls, values, options)
            raise

    made.__init__ = checked
    return cls


def check_call(name: str, function: Callable[..., Any], values: Any, options: Any) -> None:
    """Refuse arguments that do not fit a function's signature."""
    signature = inspect.signature(function)
    try:
        signature.bind(*values, **options)
    except TypeError as error:
        known = [n for n, p in signature.parameters.items() if p.kind != p.POSITIONAL_ONLY]
        problem = f"{name}: {error}."
        for option in sorted(options.keys() - known)[:1]:
            problem = f"{name} has no option {option!r}.{checks.suggestion(option, known)}"
        raise PriorwiseError(f"{problem} It takes: {', '.join(known) or 'nothing'}.") from None


class Prior:
    """Anything that a user can give as a prior. Its repr is text that `parse_prior` reads back."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return dataclasses.replace(self, **changes)

    def _check(self, name: str, check: Callable[..., Any], *limits: Any) -> None:
        """Validate an argument, and keep its plain form."""
        value = check(getattr(self, name), f"{type(self).__name__}'s {name}", *limits)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        shown, given = [], [item for item in dataclasses.fields(self) if item.init]
        for item in sorted(given, key=lambda item: item.kw_only is True):
            value = getattr(self, item.name)
            written = repr(value).removesuffix(".0")
            if item.default is dataclasses.MISSING and not item.kw_only:
                shown.append(written)
            elif value != item.default:
                shown.append(f"{item.name}={written}")
        return f"{type(self).__name__}({', '.join(shown)})"


class ShapePart(NamedTuple):
    """One term of a shape that is a sum of others."""

    weight: float
    centre: float
    width: float
    shape: Shape

    def log_density(self, z: Floats) -> Floats:
        own = self.shape.log_density((z - self.centre) / self.width)
        return own + np.log(self.weight / self.width)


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

    @property
    def symmetric(self) -> bool:
        """False for a shape with `parts`, and for the law of a parameter's logarithm."""
        return True

    @property
    def parts(self) -> tuple[ShapePart, ...]:
        """If it has any, g is their sum. It may then be skewed, and have several peaks."""
        return ()

    @property
    def pole(self) -> bool:
        """Whether g is infinite at zero. It is then best sampled through `log_mixing`."""
        return False

    @property
    def cap(self) -> float:
        """A block's variance s² λ² becomes 1 / (1/(s λ)² + 1/cap²), for its scale s."""
        return np.inf

    @property
    def uncapped(self) -> Shape:
        """The same shape with an infinite `cap`."""
        return self

    def log_mixing(self, log_width: Floats) -> Floats | None:
        """The log density of log λ, if z ~ N(0, λ²) for a λ of known, continuous law."""
        return None

    def tail(self, z: Floats) -> Floats:
        """P(Z > z) for z ≥ 0. By quadrature, unless a shape knows better."""
        from scipy.integrate import quad

        def beyond(start: float) -> float:
            return float(quad(lambda at: np.exp(self.log_density(at)), start, np.inf)[0])

        return np.vectorize(beyond, otypes=[float])(z)

    def inverse_tail(self, mass: Floats) -> Floats:
        """The z ≥ 0 at which `tail` is this mass. By bisection, unless a shape knows better."""
        low, high = np.zeros_like(mass), np.full_like(mass, 700.0)  # of asinh(z)
        for _ in range(64):
            middle = (low + high) / 2
            short = self.tail(np.sinh(middle)) > mass
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.where(mass > 0, np.sinh(low), np.inf)


@dataclass(frozen=True)
class NormalShape(Shape):
    """g(z) = exp(-z²/2) / √(2π)."""

    def log_density(self, z: Floats) -> Floats:
        return -0.5 * (np.square(z) + np.log(2 * np.pi))

    @property
    def normal(self) -> bool:
        return True

    def tail(self, z: Floats) -> Floats:
        return special.ndtr(-z)

    def inverse_tail(self, mass: Floats) -> Floats:
        return -special.ndtri(mass)


@prior
class Belief(Prior, ABC):
    """A belief about a value: the density g((value - loc)/s)/s, with s = scale (× sigma).

    The distribution functions take `sigma`, which matters only to a `per_sigma` belief.
    """

    loc: float
    scale: float
    _: KW_ONLY
    per_sigma: bool = False
    correct_trace: bool = False
    label: str | None = None

    tail_parameter: ClassVar[str | None] = None  # the argument that sets how heavy the tails are

    def __post_init__(self) -> None:
        self._check("loc", checks.number)
        self._check("scale", checks.positive)
        self._check("per_sigma", checks.flag)
        self._check("correct_trace", checks.flag)
        self._check("label", checks.text)
        if self.correct_trace and (self.shape.proper or not self.per_sigma):
            raise PriorwiseError(
                "correct_trace=True removes the trace that constant tails leave in sigma, so it "
                "applies only to CTN(..., per_sigma=True). Use that, or leave the option out."
            )

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The standard density g."""

    @classmethod
    @_far_values
    def from_interval(
        cls, low: float, high: float, prob: float = 0.95, *, on: str | None = None, **options: Any
    ) -> Self:
        """The belief whose central interval of probability `prob` runs from low to high.

        With `on="log"` the ends are ratios, such as hazard ratios, and the belief is about their
        logarithm. With `on="logit"` they are probabilities, and it is about their log odds.
        """
        low, high = checks.interval(low, high, on)
        prob = checks.number(prob, "The interval's prob", 0, 1)
        if options.keys() & {"loc", "scale"}:
            raise PriorwiseError("The interval sets loc and scale, so leave those options out.")
        belief = cls(low / 2 + high / 2, 1.0, **options)
        return belief.replace(scale=belief._scale_for(high / 2 - low / 2, (1 - prob) / 2))

    def _scale_for(self, half_width: float, mass: float) -> float:
        """The scale that leaves `mass` above loc + half_width. An improper shape uses its core."""
        shape = self.shape if self.shape.proper else NormalShape()
        return float(half_width / shape.inverse_tail(np.asarray(mass)))

    @_far_values
    def logpdf(self, value: ArrayLike, *, sigma: float = 1.0) -> Floats:
        """The log density."""
        width = self._width(sigma)
        return self.shape.log_density((checks.floats(value) - self.loc) / width) - np.log(width)

    @_far_values
    def cdf(self, value: ArrayLike, *, sigma: float = 1.0) -> Floats:
        """The probability of `value` or less."""
        z = (checks.floats(value) - self.loc) / self._width(sigma)
        tail = self._proper_shape().tail(np.abs(z))
        return np.where(z < 0, tail, 1 - tail)[()]

    @_far_values
    def ppf(self, probability: ArrayLike, *, sigma: float = 1.0) -> Floats:
        """The quantile: the inverse of `cdf`."""
        below = checks.probabilities(probability)
        z = self._proper_shape().inverse_tail(np.minimum(below, 1 - below))
        return self.loc + self._width(sigma) * np.copysign(z, below - 0.5)

    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        seed: Any = None,
        *,
        sigma: float = 1.0,
        random_state: Any = None,
    ) -> Floats:
        """Random values. `seed` is an integer or a generator; SciPy calls it `random_state`."""
        generator = np.random.default_rng(random_state if seed is None else seed)
        return self.ppf(generator.random(size), sigma=sigma)

    def robustify(self, weight: float = 0.2, vague: Belief | str | None = None) -> Mixture:
        """The mixture that gives `weight` to a vague belief.

        In a fit, None becomes one that is worth one observation: Normal(0, 2) in a logit model
        if this belief lies within ±8, and otherwise centred on it.
        """
        from priorwise.priors.mixture import with_vague_part

        return with_vague_part(self, weight, vague)

    def _width(self, sigma: float) -> float:
        if not self.per_sigma:
            return self.scale
        if np.any(checks.floats(sigma) <= 0):
            raise PriorwiseError(f"sigma must be above 0 for {self!r}, which is measured in it.")
        return self.scale * sigma

    def _proper_shape(self) -> Shape:
        if not self.shape.proper:
            raise PriorwiseError(
                f"{self!r} is improper, so it has no probabilities, quantiles or random values. "
                "LPTN is robust and proper."
            )
        return self.shape


class Spread(Prior, ABC):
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

    @property
    def focus(self) -> tuple[float, float] | None:
        """The centre and the half-width of a peak in `log_density` that may be sharp."""
        return None

    def mode(self, transform: str) -> float:
        """Of `log_density`, where that is a density of this transform."""
        centre, reach = 0.0, 230.0 if transform == "log" else 10.0
        for _ in range(6):  # each grid covers two steps of the one before
            grid = centre + reach * np.linspace(-1, 1, 101)
            with np.errstate(all="ignore"):
                centre, reach = grid[np.nanargmax(self.log_density(grid))], reach / 50
        return float(centre)

    def tilt(self, coefficients: int) -> float:
        """The further power of sigma that multiplies this prior, in a model of that many."""
        return 0.0

    def on_power(self, power: float) -> Spread:
        """The prior on a scale s, when this one describes s ** power."""
        return self if power == 1 else Powered(self, power)


@prior
class Powered(Spread):
    """The prior on a scale s under which s ** power follows `spread`."""

    spread: Spread
    power: float

    def __post_init__(self) -> None:
        self._check("power", checks.number)
        if not (isinstance(self.spread, Spread) and self.power):
            raise PriorwiseError("Powered takes a prior for a spread and a power that is not 0.")

    def log_density(self, log_scale: Floats) -> Floats:
        return self.spread.log_density(self.power * log_scale) + np.log(abs(self.power))

    @property
    def proper(self) -> bool:
        return self.spread.proper
