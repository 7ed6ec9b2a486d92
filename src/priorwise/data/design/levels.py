"""The levels of factors and groups: finding them, ordering them and matching new rows to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorwise.data.columns import Labels, Level, number_in
from priorwise.numerics.arrays import Integers

Combination = tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class Seen:
    """The combinations of some columns' values that occur in the rows."""

    combinations: set[Combination]
    declared: list[list[Level]]  # for each column, the order that its frame gives, if any
    rows: int

    @classmethod
    def of(cls, keys: Sequence[Labels]) -> Seen:
        declared = [key.values if key.declared else [] for key in keys]
        return cls(set(_combine(keys)[1]), declared, len(keys[0]))

    def __add__(self, other: Seen) -> Seen:
        orders = zip(self.declared, other.declared, strict=True)
        declared = [list(dict.fromkeys(first + second)) for first, second in orders]
        return Seen(self.combinations | other.combinations, declared, self.rows + other.rows)

    def in_order(self) -> list[Combination]:
        """As declared; otherwise numbers by size, then text by code point."""
        ranks = []
        for at, declared in enumerate(self.declared):
            rest = {combination[at] for combination in self.combinations}.difference(declared)
            order = declared + sorted(rest, key=lambda value: (isinstance(value, str), value))
            ranks.append({value: rank for rank, value in enumerate(order)})
        return sorted(self.combinations, key=lambda found: list(map(dict.get, ranks, found)))


def _combine(keys: Sequence[Labels]) -> tuple[Integers, list[Combination]]:
    """Each row's code, and the combination that each code stands for."""
    codes = np.zeros(len(keys[0]), dtype=np.int64)
    combinations: list[Combination] = [()]
    for key in keys:
        size = len(key.values)
        codes, found = pd.factorize(codes * size + key.codes)
        combinations = [(*combinations[n // size], key.values[n % size]) for n in found.tolist()]
    return codes, combinations


def joined(keys: Sequence[Labels]) -> Labels:
    """One label for each combination of the keys' values. 1 and 1.0 are spelt alike."""
    if len(keys) == 1:
        return keys[0]
    codes, found = _combine(keys)
    return Labels(codes, [", ".join(str(v).removesuffix(".0") for v in each) for each in found])


def translate(values: Sequence[Level], known: Sequence[Level]) -> list[Level]:
    """Spell values as the known levels do, where only the type differs: 7 is "7", or "07"."""
    levels = set(known)
    if levels.issuperset(values):
        return list(values)
    numbers = {level: number_in(level) for level in levels if isinstance(level, str)}
    uses = Counter(numbers.values())  # 7 is neither "07" nor "007" if both are known
    spellings = {number: level for level, number in numbers.items() if uses[number] == 1}

    def spell(value: Level) -> Level:
        if value in levels:
            return value
        if not isinstance(value, str):
            return str(value) if str(value) in levels else spellings.get(value, value)
        number = int(value) if value.isdecimal() and len(value) < 30 else number_in(value)
        return number if number is not None and number in levels else value

    return [spell(value) for value in values]


def places(column: Labels, levels: Sequence[Level]) -> Integers:
    """Each row's place among the levels, or -1."""
    place = {level: at for at, level in enumerate(levels)}
    known = [place.get(value, -1) for value in translate(column.values, levels)]
    return np.array(known, dtype=np.int64)[column.codes]


def group_codes(keys: Sequence[Labels], combinations: Sequence[Sequence[Level]]) -> Integers:
    """Each row's place among the combinations; new ones are numbered -1, -2, ..."""
    known = zip(*combinations, strict=True)
    spelled = [Labels(k.codes, translate(k.values, v)) for k, v in zip(keys, known, strict=True)]
    codes, found = _combine(spelled)
    place = {tuple(combination): at for at, combination in enumerate(combinations)}
    for combination in found:
        place.setdefault(combination, len(combinations) - len(place) - 1)
    return np.array([place[combination] for combination in found], dtype=np.int64)[codes]
