"""What is asked of each simulated study's posterior."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.events import Comparison, Event

# A study's answer is a row of numbers, which are NaN if its fit failed. After these three come the
# probabilities of any other criteria.
PROBABILITY, BELOW, MEAN = range(3)  # of the event; that the error is negative; of the error


@dataclass(frozen=True)
class Question:
    event: Event
    threshold: float
    error: Comparison  # its margin is the estimand less its true value
    prob: float | None  # of the central interval, if its coverage is counted
    others: tuple[tuple[Event, float], ...] = ()  # further criteria, each with its threshold
    futility: float | None = None  # at an interim look, a probability below this stops the study

    @property
    def below(self) -> Event:
        """The event that the estimand is under its true value."""
        weights = {name: -weight for name, weight in self.error.weights.items()}
        negated = replace(self.error, weights=weights, constant=-self.error.constant)
        return Event((negated,), needs_all=True)

    @property
    def events(self) -> tuple[Event, ...]:
        """All whose probabilities an answer holds, in its order."""
        return self.event, self.below, *(event for event, _ in self.others)

    @property
    def width(self) -> int:
        """Of an answer."""
        return 3 + len(self.others)

    def terms(self, values: Mapping[str, Floats]) -> tuple[Booleans | Floats, ...]:
        """The functions of the parameters whose posterior means are the answer."""
        error = self.error.margin(values)
        others = (event.holds(values) for event, _ in self.others)
        return self.event.holds(values), error < 0, error, *others

    def others_pass(self, answers: Floats) -> Booleans:
        return np.asarray((answers[..., 3:] > [cut for _, cut in self.others]).all(axis=-1))

    def succeeds(self, answers: Floats) -> Booleans:
        return (answers[..., PROBABILITY] > self.threshold) & self.others_pass(answers)

    def is_futile(self, answers: Floats) -> Booleans:
        return answers[..., PROBABILITY] < (self.futility or 0)

    def borderline(self, answers: Floats, effective: Floats, errors: Floats | float) -> Booleans:
        """Whether a probability is within so many binomial errors of changing a conclusion."""

        def near(column: int, cut: float) -> Booleans:
            reach = errors * np.sqrt(cut * (1 - cut) / effective)
            return np.abs(answers[..., column] - cut) < reach

        found = near(PROBABILITY, self.threshold) | near(PROBABILITY, self.futility or 0)
        for column, (_, cut) in enumerate(self.others, 3):
            found |= near(column, cut)
        if self.prob is None:
            return found
        ends = self.succeeds(answers) | self.is_futile(answers) | (self.futility is None)
        tail = (1 - self.prob) / 2
        return found | (ends & (near(BELOW, tail) | near(BELOW, 1 - tail)))
