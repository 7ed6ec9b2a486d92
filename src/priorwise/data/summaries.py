"""What one pass learns of some numbers. Summaries of parts add up to that of the whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.data.chunks import map_columns
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices

CACHE_CELLS = 1 << 16  # so many floats stay in a core's cache


@dataclass(frozen=True, eq=False)
class Moments:
    """Frequency-weighted moments of a vector, or of each column of a matrix."""

    count: float
    mean: Any
    squares: Any  # about the mean

    @classmethod
    def of(cls, values: Floats, frequency: Floats) -> Moments:
        count = float(frequency.sum())
        columns = values[:, None] if values.ndim == 1 else values
        mean, squares = np.empty((2, columns.shape[1]))
        width = max(1, CACHE_CELLS // len(values))

        def fill(at: slice) -> None:
            block = columns[:, at] - columns[0, at]  # a constant column is exactly zero
            centre = frequency @ block / count
            block -= centre
            mean[at], squares[at] = columns[0, at] + centre, frequency @ np.square(block, out=block)

        map_columns(fill, slices(len(mean), width), len(values))
        return cls(count, mean.reshape(values.shape[1:]), squares.reshape(values.shape[1:]))

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    def sd(self, ddof: float = 1) -> Any:
        return np.sqrt(self.squares / (self.count - ddof if self.count > ddof else self.count))


class Tally:
    """The distinct values of a vector, with the frequency of each."""

    def __init__(self, values: list[Floats], frequencies: list[Floats]) -> None:
        self._values, self._frequencies = values, frequencies

    @classmethod
    def of(cls, values: Floats, frequency: Floats) -> Tally:
        tally = cls([values], [frequency])
        tally.distinct()
        return tally

    def __add__(self, other: Tally) -> Tally:
        return Tally(self._values + other._values, self._frequencies + other._frequencies)

    def distinct(self) -> tuple[Floats, Floats]:
        """The values in order, and their frequencies. Each copy is freed as the next is made."""
        values, self._values = np.concatenate(self._values), []
        frequency, self._frequencies = np.concatenate(self._frequencies), []
        order = values.argsort()
        values = values[order]
        frequency = frequency[order]
        del order
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        values = values[starts]
        frequency = np.add.reduceat(frequency, starts)
        self._values, self._frequencies = [values], [frequency]
        return values, frequency


def quantiles(values: Floats, frequency: Floats, shares: Any) -> Floats:
    """NumPy's quantiles of the ordered values, each repeated as often as its frequency."""
    ends = np.cumsum(frequency)
    ends /= min(1.0, frequency.min())
    place = np.asarray(shares) * (ends[-1] - 1)
    below = np.floor(place)
    low, high = (
        values[np.minimum(np.searchsorted(ends, below + step, side="right"), len(values) - 1)]
        for step in (0, 1)
    )
    return low + (place - below) * (high - low)
