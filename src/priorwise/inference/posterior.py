"""What every engine returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from priorwise.data.rows import Rows
from priorwise.numerics.arrays import Floats

NON_CENTRED = " on a non-centred covariance"  # ends the name of a method


class Marginals(Protocol):
    """The exact laws of several quantities. Arrays have one entry for each."""

    @property
    def mean(self) -> Floats: ...

    @property
    def sd(self) -> Floats: ...

    def cdf(self, value: Floats) -> Floats: ...

    def ppf(self, probability: float) -> Floats: ...


class Exact(Protocol):
    """A posterior in closed form, or by quadrature."""

    def linear(
        self, weights: Floats, noise: Floats | float = 0.0, blur: Floats | float = 0.0
    ) -> Marginals:
        """Each row of weights @ β, plus a normal error of variance noise × sigma² + blur."""

    def scale(self, index: int, power: float = 1.0) -> Marginals:
        """One of the model's learned scales, to a power."""


class Parameters(NamedTuple):
    """A model's unknowns, with any leading axes."""

    coefficients: Floats
    log_scales: Floats  # every one of its scales, unconstrained
    effects: tuple[Floats, ...] = ()


@dataclass(frozen=True)
class Convergence:
    """The check that a sampler ran before it returned."""

    converged: bool
    r_hat: float  # the largest
    effective_draws: float  # the fewest
    troubled: tuple[str, ...]  # the parameters that failed, worst first
    steps_per_draw: int
    separated: tuple[str, ...] = ()  # what tells apart modes that the chains did not weigh


@dataclass(frozen=True)
class Without:
    """A quantity's posterior without its beliefs, and a two-sided check of each of them."""

    mean: float
    sd: float
    p_values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws on the reported scale, each of shape (chains, draws, ...)."""

    coefficients: Floats
    hyperparameters: Floats  # all of the model's, known ones too, before `report_power`
    method: str  # in words, for the printout
    effects: tuple[Floats, ...] = ()  # one array for each of the model's groups
    convergence: Convergence | None = None  # None where the draws are independent
    exact: Exact | None = None
    reason: str = ""  # for the method
    # The weighted rows that were sampled in place of all.
    coreset: Rows | None = field(default=None, metadata={"saved": False})
