"""The rows at risk at each event time, by cumulative sums, so that no row is ever copied."""

from __future__ import annotations

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.censoring import ends, middle
from priorwise.numerics.arrays import Booleans, Floats


class RiskSets:
    """A row is at risk after its entry, up to and at its time."""

    def __init__(self, entry: Floats, time: Floats, event: Booleans, frequency: Floats) -> None:
        self.times, self.frequency, self.event = np.unique(time[event]), frequency, event
        self.first, self.end = (np.searchsorted(self.times, at, "right") for at in (entry, time))
        self.events = np.bincount(self.end[event] - 1, frequency[event], len(self.times))

    @classmethod
    def of(cls, rows: Rows) -> RiskSets:
        """An event that lies in an interval is put at its middle."""
        low, high, entry = np.maximum(ends(rows.response), 0)
        return cls(entry, middle(low, high), np.isfinite(high), rows.frequency)

    def total(self, values: Floats | float = 1.0) -> Floats:
        """At each event time, Σ frequency × values over the rows at risk."""
        weights, count = self.frequency * values, len(self.times) + 1
        changes = np.bincount(self.end, weights, count) - np.bincount(self.first, weights, count)
        return np.cumsum(changes[::-1])[-2::-1]

    def while_at_risk(self, values: Floats) -> Floats:
        """For each row, the sum of these values over the event times at which it is at risk."""
        sums = np.append(0, np.cumsum(values))
        return sums[self.end] - sums[self.first]

    def hazards(self) -> Floats:
        """The share of the rows at risk that has the event, at each time."""
        return self.events / np.fmax(self.total(), self.events)
