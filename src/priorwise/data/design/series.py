"""The terms `ar(time | series)` and `unstructured(visit | patient)`: each row's place in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.data import limits
from priorwise.data.columns import Labels, as_labels, is_date, shown
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.levels import Seen, group_codes, places
from priorwise.data.design.times import (
    continuous_clock,
    describe,
    find_clock,
    in_steps,
    is_resolution,
    read_times,
)
from priorwise.data.formula.expressions import Node
from priorwise.data.formula.parts import Formula, Series
from priorwise.data.rows import SeriesRows
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats, Integers

_UNIT = {"ar": "series", "unstructured": "patient"}


@dataclass(frozen=True, eq=False)
class SeriesTerm:
    """`state` has the `series`, as combinations of levels, and a `clock` or the `visits`."""

    written: Series
    time: Node
    keys: tuple[Node, ...]
    state: Mapping[str, Any]

    @classmethod
    def of(cls, formula: Formula, states: Mapping[str, Any]) -> SeriesTerm | None:
        if (term := formula.series) is None:
            return None
        keys = tuple(formula.factors[label] for label in term.keys)
        return cls(term, formula.factors[term.time], keys, states.get(term.name, {}))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(":".join(map(str, found)) for found in self.state["series"])

    @property
    def visits(self) -> tuple[str, ...]:
        return tuple(map(str, self.state.get("visits", ())))

    @property
    def decimals(self) -> int | None:
        """To which its times are read, if they are continuous."""
        return self.state.get("clock", {}).get("decimals")

    @property
    def variables(self) -> list[str]:
        return [name for node in (self.time, *self.keys) for name in node.variables()]

    def describe(self) -> str:
        """In words, for the printout."""
        count = len(self.state["series"])
        if self.visits:
            return f"{self.written.name}: {len(self.visits)} visits of {count:,} patients"
        step = describe(clock := self.state["clock"])
        if self.decimals is None:
            return f"{self.written.name}: {count:,} series, in steps of {step}"
        unit = f", measured in {step.removeprefix('1 ')}s" * (clock["unit"] != "number")
        return f"{self.written.name}: {count:,} series, in continuous time{unit}"

    def encode(self, evaluator: Evaluator) -> SeriesRows | None:
        """None for a table without the time. Without the keys, each row is a new series.

        A visit that the fit has not seen has the time NaN.
        """
        table = evaluator.table
        if not table.columns.keys() >= set(self.time.variables()):
            return None
        level = -1 - np.arange(len(table))
        if table.columns.keys() >= set(self.variables):
            level = self._levels(evaluator, self.state["series"])
        if self.visits:
            visit = places(evaluator.labels(self.time), self.state["visits"])
            return SeriesRows(level, np.where(visit < 0, np.nan, visit))
        return SeriesRows(level, in_steps(self._times(evaluator), self.state["clock"]))

    def learn(self, evaluator: Evaluator) -> dict[str, Any]:
        """The state, from all the rows."""
        keys, name = [evaluator.labels(key) for key in self.keys], self.written.name
        series = [list(each) for each in (Seen.of(keys).in_order() if keys else [()])]
        level, times = self._levels(evaluator, series), evaluator.labels(self.time)
        if self.written.kind == "unstructured":
            visits = [visit for (visit,) in Seen.of([times]).in_order()]
            cure = f"Give it planned visits, not their days; or use ar({name.partition('(')[2]}."
            limits.enforce(len(visits), limits.VISITS, f"visits in `{name}`", cure)
            self._check(evaluator, times, level, series)
            return {"series": series, "visits": visits}
        moments = self._times(evaluator)
        self._check(evaluator, as_labels(moments), level, series)
        clock = find_clock(moments, level)
        if clock is None or is_resolution(clock, moments, level):
            clock = continuous_clock(moments, level)
            self._check(evaluator, as_labels(moments), level, series, in_steps(moments, clock))
        return {"series": series, "clock": clock}

    def _levels(self, evaluator: Evaluator, series: list[list[Any]]) -> Integers:
        if not self.keys:
            return np.zeros(len(evaluator.table), np.int64)
        return group_codes([evaluator.labels(key) for key in self.keys], series)

    def _times(self, evaluator: Evaluator) -> Any:
        times: Any = read_times(evaluator.table, self.time.label, evaluator.value(self.time))
        return times if is_date(times) else evaluator.check_finite(times, self.time.label)

    def _check(
        self, evaluator: Evaluator, times: Labels, level: Integers, series: list,
        steps: Floats | None = None,
    ) -> None:  # fmt: skip
        """Refuse a time that repeats, or else its `steps`; and series that all have one row."""
        steps = times.codes.astype(float) if steps is None else steps
        name, kind = self.written.name, self.written.kind
        order, follows = SeriesRows(level, steps).in_order
        if (repeats := follows[1:] & (np.diff(steps[order]) == 0)).any():
            rows = order[repeats.argmax() :][:2]
            first, second = np.sort(evaluator.table.position[rows]) + 1
            within = "".join(
                f" and {key.label} {shown(value)}"
                for key, value in zip(self.keys, series[level[rows[0]]], strict=True)
            )
            keys = ":".join([*self.written.keys, "product" if self.keys else "store"])
            time = str(times.values[times.codes[rows[0]]]).removesuffix(".0")
            raise PriorwiseError(
                f"In `{name}`, rows {first} and {second} both have {self.time.label} {time[:80]}"
                f"{within}, and a time cannot repeat within a {_UNIT[kind]}. Merge or drop such "
                f"rows, or name what tells them apart, as in {kind}({self.time.label} | {keys})."
            )
        if not follows.any():
            raise PriorwiseError(
                f"In `{name}`, no {_UNIT[kind]} has two rows, so no errors can be correlated. "
                "Take the term out, or check the column after the bar."
            )
