"""Two kinds of proportional hazards, which have defaults, checks and a printout of their own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.censoring import ProportionalHazards
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Spread

MOST_STRATA = 100  # that get a baseline each, whose coefficients cost their cube


class LearnedBaseline(ProportionalHazards):
    """The fitted rows lay out a baseline for each stratum, which the ancillary coefficients shape.

    The intercept is its level. Only the slopes mean the same in another study.
    """

    @abstractmethod
    def fitted_to(self, rows: Observed, strata: tuple[str, ...]) -> LearnedBaseline:
        """With a baseline for each stratum of these rows, whose number is in `response[:, 3]`."""

    @property
    @abstractmethod
    def smooth_baseline(self) -> bool:
        """Whether it can follow any hazard, by coefficients that mean nothing on their own."""

    @abstractmethod
    def describe_baseline_prior(self) -> str:
        """`ancillary_prior` in words, for the printout."""

    @property
    def has_every_baseline(self) -> bool:
        """Whether no stratum lacks one, as it might in a damaged file."""
        return True

    def baseline_arrays(self) -> Iterable[tuple[Floats, tuple[int, ...]]]:
        """Each saved array whose size the kernel trusts, and the shape that it must have."""
        return ()


def has_smooth_baseline(family: Family) -> bool:
    """Whether its ancillary coefficients are those of a curve."""
    return isinstance(family, LearnedBaseline) and family.smooth_baseline


class ShapedHazards(ProportionalHazards):
    """The baseline's H grows as time^shape. The shape is the one ancillary coefficient."""

    shape: Spread | float  # a field: its prior, or a known number

    ancillary = ("shape",)
    parameters = ("shape",)

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Spread):
            object.__setattr__(self, "shape", checks.positive(self.shape, "shape"))
        elif not self.shape.proper:
            raise PriorwiseError(
                f"The shape takes a number or a proper prior, such as Gamma(2, 1), not "
                f"{self.shape!r}. For none at all, write priors={{'shape': Flat()}}."
            )

    @abstractmethod
    def with_shape_as_scale(self) -> Family:
        """The same law with no coefficient, for a shape that is known or has a formula."""

    def start(self, response: Floats, size: Floats) -> Floats:
        return np.array([super().start(response, size), np.ones(len(size))])
