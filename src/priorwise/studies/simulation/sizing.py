"""The smallest size at which a simulated power reaches its target."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Integers

MOST_ROWS, MOST_TRIALS = 100_000, 10_000_000  # in a study, by how the design counts its patients
LONGEST_BLOCK = 20  # proportions that need more patients than this to be exact are rounded
_PILOT, _GROWTH = 400, 4  # studies at each size, and the factor between sizes, until one is enough
_RESOLUTION = 0.002  # of a size. The power's Monte Carlo error moves it by about 1%
_SURE = 1.645  # Monte Carlo errors by which a simulated power must pass its target: one-sided, 95%
_TOOTH = 6  # with counts, power is a sawtooth: so many smaller sizes must all fall short


@dataclass(frozen=True)
class Search:
    """Sizes are whole numbers of blocks."""

    power_at: Callable[[int, int], float]  # the least over the scenarios, for a size and studies
    target: float
    block: int
    least: int  # blocks, as is the next
    most: int
    unit: str = ""  # what a size counts, unless it is patients

    def smallest(self, start: int, studies: int, discrete: bool) -> int:
        """A size that surely reaches the target, where the next smaller ones do not."""
        power = functools.cache(lambda blocks: self.power_at(blocks * self.block, studies))
        enough = min(self.target + _SURE * self._error(studies), 1)
        high = low = self._pilot(self._within(start / self.block), min(_PILOT, studies))
        factor = 1.1
        while power(high) < enough:
            self._check_room(high, power(high))
            low, high, factor = high, self._within(high * factor + 1), factor**2
        while low >= self.least and power(low) >= enough:
            high, low, factor = low, max(math.ceil(low / factor) - 1, self.least - 1), factor**2
        while high - low > max(1, _RESOLUTION * high):
            middle = (low + high) // 2
            low, high = (low, middle) if power(middle) >= enough else (middle, high)
        stride, blocks = max(1, int(_RESOLUTION * high)), high
        while discrete and (blocks := blocks - stride) >= max(high - _TOOTH * stride, self.least):
            high = blocks if power(blocks) >= enough else high
        return high * self.block

    def _error(self, studies: int) -> float:
        return math.sqrt(self.target * (1 - self.target) / studies)

    def _pilot(self, blocks: int, studies: int) -> int:
        """A first guess, between two sizes: the probit of power is near linear in √size."""
        seen = {blocks: self.power_at(blocks * self.block, studies)}
        short = seen[blocks] < self.target
        while (seen[blocks] < self.target) == short:
            if blocks == (self.most if short else self.least):
                if seen[blocks] < self.target - 3 * self._error(studies):
                    self._check_room(blocks, seen[blocks])
                return blocks
            blocks = self._within(blocks * _GROWTH ** (1 if short else -1))
            seen[blocks] = self.power_at(blocks * self.block, studies)
        sizes, powers = np.transpose(sorted(list(seen.items())[-2:]))
        probits = special.ndtri(powers.clip(0.5 / studies, 1 - 0.5 / studies))
        return self._within(np.interp(special.ndtri(self.target), probits, np.sqrt(sizes)) ** 2)

    def _within(self, blocks: float) -> int:
        return min(max(round(blocks), self.least), self.most)

    def _check_room(self, blocks: int, power: float) -> None:
        if blocks == self.most:
            raise PriorwiseError(
                f"No size reaches a power of {self.target:g} beyond Monte Carlo error: "
                f"{blocks * self.block:,}{self.unit}, the most that is tried, gives "
                f"{power:.2f}. Ask for less power, a lower threshold or a larger true effect, and "
                "check that the truth meets every criterion."
            )


def block_of(sizes: Integers) -> int:
    """The fewest patients that have these arms' proportions exactly, or else 1."""
    block = int(sizes.sum() // np.gcd.reduce(sizes))
    return block if block <= LONGEST_BLOCK else 1
