"""What is asked of each simulated study's posterior."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.events import Comparison, Event

# A study's answer is a row of three numbers, which are NaN if its fit failed:
PROBABILITY, BELOW, MEAN = range(3)  # of the event; that the error is negative; of the error


@dataclass(frozen=True)
class Question:
    event: Event
    threshold: float
    error: Comparison  # its margin is the estimand less its true value
    prob: float  # of the central interval

    @property
    def below(self) -> Event:
        """The event that the estimand is under its true value."""
        weights = {name: -weight for name, weight in self.error.weights.items()}
        negated = replace(self.error, weights=weights, constant=-self.error.constant)
        return Event((negated,), needs_all=True)

    def terms(self, values: Mapping[str, Floats]) -> tuple[Booleans, Booleans, Floats]:
        """The three functions of the parameters whose posterior means are the answer."""
        error = self.error.margin(values)
        return self.event.holds(values), error < 0, error

    def borderline(self, answers: Floats, effective: Floats, errors: float) -> Booleans:
        """Whether a probability is within so many binomial errors of changing a conclusion."""
        tail = (1 - self.prob) / 2
        cuts = np.array([self.threshold, tail, 1 - tail])
        gaps = np.abs(answers[..., [PROBABILITY, BELOW, BELOW]] - cuts)
        return (gaps < errors * np.sqrt(cuts * (1 - cuts) / effective[..., None])).any(axis=-1)
