"""What a check finds, and when it speaks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

# Four checks or so apply to a model, and each is conservative, so that together they pass a right
# model in over 95% of studies before the size of a misfit is even asked.
CHANCE = 0.01
MATTERS = 1.2  # a 95% interval that is too narrow by this factor covers 90%
UNDERSTATES = 1.1  # and 92.5% here, below which a quantity's interval counts as right
FEWEST_ROWS = 10  # in fewer, no pattern can be told from chance

LEVEL, NEW = "the mean response", "a new observation"  # quantities that are no coefficients


@dataclass(frozen=True)
class Finding:
    """The result of one check. With no arguments: it applies, but there is nothing to test."""

    statistic: float = math.nan
    p_value: float = math.nan
    # By quantity, how many times too narrow its interval is. Only worked out beyond chance.
    widening: Mapping[str, float] = field(default_factory=dict)
    misfit: str = ""  # in a sentence; empty unless it is beyond chance, and matters
    remedy: str = ""  # the call that mends it
    advice: str = ""  # the same in a sentence, with any alternative
    column: str = ""  # against which the residuals show it

    @property
    def passed(self) -> bool:
        return not self.misfit

    @property
    def largest(self) -> float:
        return max(self.widening.values(), default=1.0)

    @property
    def row(self) -> dict[str, float | bool | str]:
        """As users see it."""
        tested = {"statistic": self.statistic, "p_value": self.p_value, "passed": self.passed}
        return {**tested, "widening": self.largest, "remedy": self.remedy}


def strongest(*found: Finding) -> Finding:
    """Of several tests under one name, the one that speaks, or else has the least p-value."""
    return min(found, key=lambda each: (each.passed, math.isnan(each.p_value), each.p_value))
