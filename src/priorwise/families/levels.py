"""What ordered and unordered categories share: a response that is one of some levels."""

from __future__ import annotations

import reprlib
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Set
from typing import Any, ClassVar

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed, normal_score
from priorwise.families.roles import Role
from priorwise.numerics.arrays import Booleans, Floats


def listed_levels(levels: Any) -> tuple[Any, ...]:
    """The option `levels`, as plain values."""
    if isinstance(levels, Iterable) and not isinstance(levels, str | bytes | Set | Mapping):
        values = tuple(each.item() if isinstance(each, np.generic) else each for each in levels)
        if all(isinstance(each, str | int | float) and each == each for each in values):
            return values
    raise PriorwiseError(
        f"levels takes a list of labels or numbers, such as ['low', 'high'], not "
        f"{reprlib.repr(levels)}."
    )


class Levelled(Family):
    """A row's response is its place among the `levels`, from 0. It has no mean."""

    levels: tuple[Any, ...]  # as the user listed them, if at all; in a model, their names
    ordered: ClassVar[bool]

    @abstractmethod
    def probabilities(self, eta: Floats) -> Floats:
        """Of each level, along the last axis but one."""

    @abstractmethod
    def with_levels(self, levels: tuple[Any, ...], formulas: int) -> Levelled:
        """The family of a design that has these levels, and so many predictors."""

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return np.zeros(np.broadcast(response, size, log_scale).shape)

    def mean(self, eta: Floats) -> Floats:
        raise PriorwiseError(
            f"The levels of the {self.name} family have no mean. predict and contrast give a "
            "probability for each level."
        )

    def link(self, mean: Floats) -> Floats:
        return self.mean(mean)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        reached = self.probabilities(eta).cumsum(axis=-2)[..., :-1, :]
        uniform = generator.random(np.broadcast(reached[..., 0, :], size, scale).shape)
        return np.sum(reached <= uniform[..., None, :], axis=-2, dtype=float)

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        """Any order of unordered levels gives normal residuals."""
        chances, places = self.probabilities(eta), np.arange(len(self.levels))[:, None]
        before, own = (
            np.sum(chances * chosen, axis=-2)
            for chosen in (places < response[..., None, :], places == response[..., None, :])
        )
        return normal_score(before), normal_score(before + own)

    def atoms(self, response: Floats) -> Booleans:
        return np.ones(len(response), bool)

    def counts(self, response: Floats, frequency: Floats) -> Floats:
        """The rows at each level."""
        return np.bincount(response.astype(np.int64), frequency, len(self.levels)).astype(float)

    def check(self, rows: Observed, response_label: str) -> None:
        if np.any(rows.size != 1):
            raise PriorwiseError(
                f"var_weights has no meaning for the {self.name} family, whose probabilities "
                "settle its variance. For a table of counts, use freq_weights."
            )


class Ordered(Levelled):
    """Levels that eta moves through in order. Rising cutpoints take the intercept's place."""

    ordered = True
    ancillary_shift = 1.0

    @property
    def ancillary(self) -> tuple[str, ...]:
        return tuple(f"cut[{level}]" for level in self.levels[:-1])

    def open_side(self, response: Floats, size: Floats) -> Floats:
        return 1.0 * (response == len(self.levels) - 1) - (response == 0)

    def role(self, number: int) -> Role:
        return Role(separated="lie in the order of their levels")
