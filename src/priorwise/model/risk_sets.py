"""The rows at risk at each event time, by cumulative sums, so that no row is ever copied."""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.families.censoring import ends, middle
from priorwise.numerics.arrays import Booleans, Floats, Integers


def strata_of(rows: Rows) -> Integers:
    """Each row's number, which is 0 if there are none."""
    return rows.response[:, 3:].sum(axis=1).astype(np.int64) if rows.censored else 0 * rows.position


class RiskSets:
    """A row is at risk after its entry, up to and at its time, in its own stratum.

    The event times are in order of stratum. A row is at risk at those from `first` to before `end`.
    """

    def __init__(
        self, entry: Floats, time: Floats, event: Booleans, frequency: Floats,
        stratum: Integers | None = None,
    ) -> None:  # fmt: skip
        if stratum is not None:  # complex numbers sort by their real parts first
            entry, time = stratum + 1j * entry, stratum + 1j * time
        keys, self.frequency, self.event = np.unique(time[event]), frequency, event
        self.strata, self.times = (0 * keys, keys) if stratum is None else (keys.real, keys.imag)
        self.first, self.end = (np.searchsorted(keys, at, "right") for at in (entry, time))
        self.ever = self.first < self.end  # at risk; and if late, not at its stratum's first event
        self.late = self.ever & (np.diff(self.strata, prepend=-1, append=-1) == 0)[self.first]
        self.events = np.bincount(self.end[event] - 1, frequency[event], len(self.times))

    @classmethod
    def of(cls, rows: Rows, stratum: Integers | None = None) -> RiskSets:
        """An event that lies in an interval is put at its middle."""
        low, high, entry = np.maximum(ends(rows.response), 0)
        return cls(entry, middle(low, high), np.isfinite(high), rows.frequency, stratum)

    @classmethod
    def within_strata(cls, rows: Rows) -> RiskSets:
        return cls.of(rows, strata_of(rows))

    def total(self, values: Floats | float = 1.0) -> Floats:
        """At each event time, Σ frequency × values over the rows at risk."""
        weights, count = self.frequency * values, len(self.times) + 1
        added = np.bincount(self.end, weights * self.ever, count)
        changes = added - np.bincount(self.first, weights * self.late, count)
        return _cumulative(changes[:0:-1], self.strata[::-1])[::-1]

    def while_at_risk(self, values: Floats) -> Floats:
        """For each row, the sum of these values over the event times at which it is at risk."""
        sums = np.append(0, _cumulative(values, self.strata))
        return sums[self.end] * self.ever - sums[self.first] * self.late

    def hazards(self) -> Floats:
        """The share of the rows at risk that has the event, at each time."""
        return self.events / np.fmax(self.total(), self.events)


def _cumulative(values: np.ndarray, strata: Floats) -> Floats:
    """Afresh in each stratum, so that none inherits another's rounding errors."""
    if not strata.any():
        return np.cumsum(values)
    return pd.Series(values).groupby(strata, sort=False).cumsum().to_numpy()
