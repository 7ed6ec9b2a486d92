"""Statements about parameters, such as `0 < a - b < 1 and sigma < 2`. Parsed, never run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.keys import combination, refuse_faint
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.syntax import split_outside

LONGEST = 10_000  # characters
DEEPEST = 30  # levels of parentheses
_JOINS = ((r"(?<![\w.])or(?![\w.])|\|", False), (r"(?<![\w.])and(?![\w.])|&", True))


@dataclass(frozen=True)
class Comparison:
    """Σ weight × parameter + constant > 0, or ≥ 0 if it is not strict."""

    weights: Mapping[str, float]
    constant: float
    strict: bool
    # The names that are no parameters, but functions of them: see `quantities`.
    means: Mapping[str, Callable[[Mapping[str, Floats]], Floats]] = field(default_factory=dict)
    written: Mapping[str, float] | None = None  # the weights before at(...) was worked out

    def margin(self, values: Mapping[str, Floats]) -> Floats:
        """The left side, for these values of the parameters."""
        terms = (
            weight * (self.means[name](values) if name in self.means else values[name])
            for name, weight in self.weights.items()
        )
        return np.asarray(sum(terms)) + self.constant

    def less(self, amount: Floats) -> Comparison:
        return replace(self, constant=self.constant - float(amount))


@dataclass(frozen=True)
class Event:
    """All of its parts, or any of them."""

    parts: tuple[Event | Comparison, ...]
    needs_all: bool

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons() if isinstance(part, Event) else [part]

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters that it speaks of."""
        return tuple({name: 0 for part in self.comparisons() for name in part.weights})

    def holds(self, values: Mapping[str, Floats]) -> Booleans:
        """Whether it holds, for arrays of the parameters' values."""
        return self.given(lambda comparison: comparison.margin(values))

    def given(self, margin: Callable[[Comparison], Floats]) -> Booleans:
        """Whether it holds, for these left sides of its comparisons."""

        def truth(part: Event | Comparison) -> Booleans:
            if isinstance(part, Event):
                return part.given(margin)
            return margin(part) > 0 if part.strict else margin(part) >= 0

        return reduce(np.logical_and if self.needs_all else np.logical_or, map(truth, self.parts))


def parse_event(text: str, names: Sequence[str]) -> Event:
    """Comparisons of linear expressions in the names, chained or joined by `and` and `or`."""
    if not isinstance(text, str) or len(text) > LONGEST:
        raise PriorwiseError(
            f'An event is text, such as "a > 0", of at most {LONGEST:,} characters.'
        )
    return _parse(text.strip(), tuple(names), 0)


def _parse(text: str, names: tuple[str, ...], depth: int) -> Event:
    if depth > DEEPEST:
        raise PriorwiseError(f"The event has more than {DEEPEST} levels of parentheses.")
    for pattern, needs_all in _JOINS:
        pieces, marks = split_outside(text, pattern)
        if marks:
            return Event(tuple(_parse(piece, names, depth) for piece in pieces), needs_all)
    sides, signs = split_outside(text, "[<>!=]=|[<>=≤≥]")
    if not signs and text.startswith("(") and text.endswith(")"):
        return _parse(text[1:-1].strip(), names, depth + 1)
    if not signs or not all(sides):
        raise PriorwiseError(
            f"{text!r} is not a comparison. An event compares with < or >, as in "
            f'"{names[-1]} > 0" or "0 < {names[-1]} < 1".'
        )
    pairs = zip(sides, signs, sides[1:], strict=False)
    return Event(tuple(_compare(*pair, names) for pair in pairs), needs_all=True)


def _compare(left: str, sign: str, right: str, names: tuple[str, ...]) -> Comparison:
    if sign[0] in "!=":
        raise PriorwiseError(
            f"No single value has any probability, so {sign!r} cannot be used. Ask for a range, "
            f'as in "-0.1 < {left} < 0.1".'
        )
    larger, smaller = (left, right) if sign[0] in ">≥" else (right, left)
    (plus, above), (minus, below) = combination(names, larger), combination(names, smaller)
    weights = plus - minus
    if not weights.any():
        raise PriorwiseError(f"'{left} {sign} {right}' depends on no parameter. Name one in it.")
    used = {names[column]: float(weights[column]) for column in np.flatnonzero(weights)}
    refuse_faint(used.values(), f"{left} {sign} {right}")
    return Comparison(used, above - below, strict=sign in "<>")
