"""A formula once it is parsed: its terms, groupings and series."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from priorwise.data.formula.expressions import Node

Term = tuple[str, ...]  # the labels of its factors; () is the intercept


@dataclass(frozen=True)
class Grouping:
    """`(slope | keys)`: an effect of the slope for each combination of the keys' levels."""

    slope: Term
    keys: Term
    beside: tuple[Term, ...]  # all the slopes in its brackets
    correlated: bool  # whether those have one bar

    @property
    def name(self) -> str:
        return " | ".join(":".join(term) for term in (self.slope, self.keys) if term)


@dataclass(frozen=True)
class Series:
    """`kind(time | keys)`: errors that depend on each other within each combination of the keys."""

    kind: str
    time: str
    keys: Term

    @property
    def name(self) -> str:
        return f"{self.kind}({' | '.join(filter(None, [self.time, ':'.join(self.keys)]))})"


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    dot: tuple[str, ...] | None  # the columns that `.` stands for, if it is used
    response: Node
    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    groupings: tuple[Grouping, ...]
    factors: Mapping[str, Node]  # by label, with those that the formula subtracts
    idle: tuple[tuple[str, bool], ...]  # a sentence on each part with no effect; is it an error?
    further: Mapping[str, Formula] = field(default_factory=dict)  # they share response and factors
    series: Series | None = None

    def variables(self, labels: Iterable[str]) -> tuple[str, ...]:
        nodes = (self.factors[label] for label in dict.fromkeys(labels))
        return tuple(dict.fromkeys(name for node in nodes for name in node.variables()))

    def inputs(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Their variables, but for those that only put a curve's rows in order."""
        return tuple(dict.fromkeys(name for each in labels for name in self.factors[each].inputs()))

    @cached_property
    def strata(self) -> Node | None:
        """The term that splits a baseline hazard. It has no columns."""
        nodes = (self.factors[label] for label in chain(*self.terms))
        return next((node for node in nodes if node.operation == "strata"), None)

    @cached_property
    def ends(self) -> tuple[tuple[str, ...], ...]:
        """For each end of an `Interval`, the variables whose gaps leave it open."""
        if self.response.operation != "Interval":
            return ()
        needed = self.variables(self.used)
        ends = (tuple(v for v in n.variables() if v not in needed) for n in self.response.arguments)
        return tuple(ends)

    @cached_property
    def whole(self) -> Formula:
        """One formula with the parts of this and of all further ones."""
        formulas = (self, *self.further.values())
        parts: dict[str, Any] = {
            name: tuple(dict.fromkeys(chain(*(getattr(each, name) for each in formulas))))
            for name in ("terms", "offsets", "groupings", "idle")
        }
        return replace(self, **parts, further={}) if self.further else self

    @cached_property
    def used(self) -> list[str]:
        """The factors of all the right sides."""
        own = (self.series.time, *self.series.keys) if self.series else ()
        return list(dict.fromkeys([*self.predicting, *own]))

    @cached_property
    def predicting(self) -> list[str]:
        """Those of them that the linear predictors need."""
        grouped = (group.slope + group.keys for group in self.whole.groupings)
        return list(dict.fromkeys(chain(*self.whole.terms, self.whole.offsets, *grouped)))
