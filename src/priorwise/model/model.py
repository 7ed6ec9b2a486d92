"""A model as plain arrays. `dataclasses.replace` gives a variant that can be fitted at once.

Everything is on the scale on which it is reported. Engines centre and rescale for themselves.
"""

from __future__ import annotations

from dataclasses import dataclass

from priorwise.data.rows import Rows
from priorwise.data.triangle import Triangle
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Belief, Shape, Spread


@dataclass(frozen=True, eq=False)
class Site:
    """A belief about the combination weights @ β."""

    key: str  # the quantity's name; the sources on one quantity share it
    weights: Floats
    belief: Belief
    default: bool = False  # supplied by the library, so left out of the conflict table


@dataclass(frozen=True, eq=False)
class Scale:
    """A positive parameter, known or learned. Users see it as scale ** `report_power`."""

    name: str
    prior: Spread | float
    report_power: float = 1.0  # 2 for g, -2 for a ridge penalty, -1 for a lasso's
    tilt: float = 0.0  # the prior is multiplied by scale ** tilt
    floor: float = 0.0  # and is zero below this
    rule: str | None = None  # "cv" or "empirical_bayes": fixed that way before the fit
    default: bool = False  # the library chose its prior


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


@dataclass(frozen=True, eq=False)
class Group:
    """Effects that are N(0, scale²), one for each level. `Rows.groups` says who has which."""

    name: str
    levels: tuple[str, ...]
    scale: int


@dataclass(frozen=True, eq=False)
class Bound:
    """Hard limits on a coefficient. An open side is infinite."""

    column: int
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Model:
    """A likelihood and its priors. A coefficient that no site or block names has a flat prior."""

    names: tuple[str, ...]
    intercept: bool  # whether column 0 is all ones
    family: Family
    rows: Rows | None  # None when they were streamed
    triangle: Triangle | None  # for the Gaussian family; it leaves group effects out
    scales: tuple[Scale, ...]  # the family's own is first, and is a known 1 if it has none
    sites: tuple[Site, ...] = ()
    blocks: tuple[Block, ...] = ()
    groups: tuple[Group, ...] = ()
    bounds: tuple[Bound, ...] = ()
