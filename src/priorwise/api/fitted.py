"""`Fit`: the object that users hold. Each method hands over to a function of the `Result`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pandas as pd

from priorwise.api.threads import one_thread
from priorwise.numerics.arrays import Floats
from priorwise.results.result import Result
from priorwise.results.summary import summarise

Answer = TypeVar("Answer")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It never changes; answers are worked out when first asked for."""

    result: Result
    _answers: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def draws(self) -> Mapping[str, Floats]:
        """Arrays of shape (chains, draws), by name. Group effects are as in `"school[Ash]"`."""
        return self.result.draws

    @property
    def seed(self) -> int:
        """The seed that repeats this fit."""
        return self.result.seed

    @property
    def converged(self) -> bool:
        """Whether the draws passed their check. Independent draws need none."""
        check = self.result.posterior.convergence
        return check is None or bool(check.converged)

    def summary(self, prob: float = 0.95, *, effects: bool = False) -> pd.DataFrame:
        """A row for each parameter, and with `effects` for each group effect too."""
        return self._cached(summarise, prob, effects).copy()

    def _cached(self, function: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """function(result, *arguments), worked out once. Copy what the caller could change."""
        key = (function, arguments)
        if key not in self._answers:
            with one_thread():
                self._answers[key] = function(self.result, *arguments)
        return self._answers[key]
