"""A model as plain arrays. `dataclasses.replace` gives a variant that can be fitted at once.

Everything is on the scale on which it is reported. Engines centre and rescale for themselves.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from priorwise.curves.chain import Chain
from priorwise.data.curved import CurveRows
from priorwise.data.rows import Rows
from priorwise.data.streams import Stream
from priorwise.data.triangle import Triangle
from priorwise.families.base import Family
from priorwise.model.approximation import Approximation
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors.base import Belief, Shape, Spread
from priorwise.structures.effects import EffectCovariance
from priorwise.structures.errors import Errors


@dataclass(frozen=True, eq=False)
class Site:
    """A belief about the quantity weights @ β + offset."""

    key: str  # the quantity's name; the sources on one quantity share it
    weights: Floats
    belief: Belief
    default: bool = False  # supplied by the library, so left out of the conflict table
    offset: float = 0.0  # what the formula's offsets add to a key that holds at(...)
    uses_response: bool = False  # which set the width of its vague part, or of a default
    curved: CurveRows | None = None  # the part that `weights` hold only at reference values

    @property
    def loc(self) -> float:
        """The belief's centre, as a value of weights @ β."""
        return self.belief.loc - self.offset


@dataclass(frozen=True, eq=False)
class Hyperparameter:
    """A parameter that is no coefficient, known or learned. Users see it to `report_power`.

    Its prior is a density for its `transform`. If it has `weights` it is neither known nor learned
    but derived, as prior × exp(weights @ β): so is the geometric mean of a sigma with a formula.
    """

    name: str
    prior: Spread | float
    report_power: float = 1.0  # 2 for g, -2 for a ridge penalty, -1 for a lasso's
    tilt: float = 0.0  # the prior is multiplied by scale ** tilt
    floor: float = 0.0  # and is zero below this
    rule: str | None = None  # "cv" or "empirical_bayes": fixed that way before the fit
    default: bool = False  # the library chose its prior
    transform: str = "log"
    weights: Floats | None = None

    @property
    def learned(self) -> bool:
        return isinstance(self.prior, Spread)

    @property
    def varies(self) -> bool:
        """Whether it is learned, or derived from coefficients."""
        return self.learned or (self.weights is not None and bool(self.weights.any()))

    def derive(self, coefficients: Floats) -> Floats:
        """Its values at these coefficients (..., all), if it has `weights`."""
        assert self.weights is not None
        assert not isinstance(self.prior, Spread)
        return self.prior * np.exp(coefficients @ self.weights)


@dataclass(frozen=True, eq=False)
class Block:
    """A joint prior: the entries of root @ (β[columns] - mean) / s are independent, of one shape.

    Here s is the model's scale number `scale` (or 1), times sigma if `per_sigma`.
    """

    key: str
    label: str  # the prior as resolved, for the printout
    columns: Integers
    root: Floats  # square and invertible; a vector stands for a diagonal
    mean: Floats
    shape: Shape
    per_sigma: bool
    scale: int | None = None
    uses_response: bool = False  # so that the model has no evidence
    default: bool = False  # supplied by the library
    # Only within inference: the columns are correlated terms' effects, one term after another. Its
    # inverse root, for each level, then stands in for `root`.
    covariance: EffectCovariance | None = None

    @property
    def is_local(self) -> bool:
        """Whether each coefficient is N(0, a variance of its own), given the scales."""
        mixed = self.shape.normal or self.shape.log_mixing(np.zeros(1)) is not None
        return mixed and self.root.ndim == 1 and not (self.mean.any() or self.covariance)

    @property
    def log_determinant(self) -> float:
        """Of the root."""
        root = self.root
        return float(np.log(np.abs(root)).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1])

    def equations(self, width: int) -> Floats:
        """Rows [a, y] in all `width` coefficients, such that the entries are a @ β - y."""
        root = np.diag(self.root) if self.root.ndim == 1 else self.root
        rows = np.zeros((len(root), width + 1))
        rows[:, self.columns], rows[:, -1] = root, root @ self.mean
        return rows


@dataclass(frozen=True, eq=False)
class Group:
    """Effects that are N(0, scale²), one for each level. `Rows.all_groups` says who has which.

    Correlated terms are neighbours that share a `covariance`. That alone gives their sds, so take
    them from `model.effects`, and not from the hyperparameter `scale`.
    """

    name: str
    levels: tuple[str, ...]
    scale: int
    covariance: EffectCovariance | None = None

    @property
    def effect_names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels]

    @property
    def scales(self) -> range:
        """The places of the hyperparameters that its law depends on."""
        return self.covariance.scales if self.covariance else range(self.scale, self.scale + 1)


@dataclass(frozen=True, eq=False)
class Bound:
    """Hard limits on a coefficient. An open side is infinite."""

    column: int
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear predictor: its rows' matrix times β[columns], plus their offset and effects."""

    name: str  # the left side of its formula; empty for the main one
    columns: Integers
    intercept: bool  # whether the first of them is all ones


@dataclass(frozen=True, eq=False)
class CurveTerm:
    """A curve, or several within each other, of which some parameter is learned."""

    chain: Chain
    scales: tuple[int, ...]  # each parameter's place among the hyperparameters; -1 if it is known

    def parameters(self, values: Floats) -> Floats:
        """Its own (..., parameters), from values (..., all) of the hyperparameters."""
        places = np.array(self.scales)
        return np.where(places < 0, self.chain.reference, values[..., places])


@dataclass(frozen=True, eq=False)
class Study:
    """An earlier study, whose rows follow the trial's own."""

    label: str  # empty for a lone one that was given none
    rows: int
    observations: float  # those rows, with their trials and frequencies
    weight: float  # which the model's frequencies include
    drifts: tuple[int, ...]  # the columns that are zero in all other rows
    pooled: tuple[int, ...]  # those of them that a needle of a belief holds at zero


@dataclass(frozen=True, eq=False)
class Model:
    """A likelihood and its priors. A coefficient that no site or block names has a flat prior."""

    names: tuple[str, ...]
    intercept: bool  # whether column 0 is all ones
    family: Family
    rows: Rows | None  # None when they were streamed
    triangle: Triangle | None  # for the Gaussian family; it leaves group effects out
    hyperparameters: tuple[Hyperparameter, ...]  # first the family's own, or else a known 1
    sites: tuple[Site, ...] = ()
    blocks: tuple[Block, ...] = ()
    groups: tuple[Group, ...] = ()
    bounds: tuple[Bound, ...] = ()
    further: tuple[Predictor, ...] = ()  # after the main one, as in `Rows.further`
    ancillary: tuple[int, ...] = ()  # the columns of the family's own coefficients
    approximation: Approximation | None = None  # if given, it stands for the rows' likelihood
    errors: Errors | None = None  # how they depend on each other. `triangle` then leaves that out
    history: tuple[Study, ...] = ()
    curves: tuple[CurveTerm, ...] = ()  # `triangle` has their columns at reference values
    # Where there are neither rows nor a triangle: see `model.streamed`.
    stream: Stream | None = field(default=None, metadata={"saved": False})

    @property
    def own_rows(self) -> Rows | None:
        """The rows without the earlier studies'. Only inference wants them all."""
        if not (self.rows and self.history):
            return self.rows
        return self.rows.take(slice(-sum(study.rows for study in self.history)))

    @property
    def predictor_of(self) -> Integers:
        """The number of each coefficient's predictor. Each ancillary one counts as another."""
        numbers = np.zeros(len(self.names), np.int64)
        for number, predictor in enumerate(self.further, 1):
            numbers[predictor.columns] = number
        numbers[list(self.ancillary)] = 1 + len(self.further) + np.arange(len(self.ancillary))
        return numbers

    @property
    def single(self) -> bool:
        """Whether the likelihood sees the coefficients through the main predictor alone."""
        return not (self.further or self.ancillary)

    @property
    def logarithms(self) -> dict[str, int]:
        """By its name, the column of each parameter that is sampled as its logarithm, as df is."""
        own = self.family.parameters
        return {each.name: int(each.columns[0]) for each in self.further if each.name in own}

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor("", np.flatnonzero(self.predictor_of == 0), self.intercept), *self.further

    def unconstrain(self, values: Floats) -> Floats:
        """Values of all the scales, along the last axis, as they are sampled."""
        maps = (TRANSFORMS[scale.transform].unconstrain for scale in self.hyperparameters)
        return np.stack([to(values[..., at]) for at, to in enumerate(maps)], axis=-1)

    def constrain(self, values: Floats) -> Floats:
        """The inverse of `unconstrain`."""
        maps = (TRANSFORMS[scale.transform].constrain for scale in self.hyperparameters)
        return np.stack([to(values[..., at]) for at, to in enumerate(maps)], axis=-1)
