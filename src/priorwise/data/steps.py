"""The rows with one variable changed: by a small step, or to each of its levels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorwise.data.columns import Column, Labels, Level, as_labels, cell, is_text, listing
from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.levels import Seen
from priorwise.data.design.timeline import Timeline
from priorwise.data.rows import Rows
from priorwise.data.selection import with_numbers
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.checks import suggestion

FIRST_STEP = 1e-5  # of a variable's spread: curvature and rounding then both cost less than this
_BENT = 1e-4  # a column's second difference over its first, past which a step is shortened
_SHORTER, _ATTEMPTS = 16, 9
_JUMPS = {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE", "In", "NotIn", "C", "strata"}
_JUMPS |= {"round", "floor", "ceil", "sign", "FloorDiv"}


def check_variable(design: Design, name: Any) -> None:
    """Refuse all but a variable whose value a predictor depends on."""
    known = [each for each in design.variables if each not in design.recipe.keys]
    if isinstance(name, str) and name in design.recipe.keys:
        raise PriorwiseError(
            f"`{name}` only labels groups or places in a series, so it has no slope. To get a "
            f"slope within each, use by={name!r}."
        )
    if not isinstance(name, str) or name not in known:
        raise PriorwiseError(
            f"The formula uses no column {name!r}.{suggestion(str(name), known)} Name a column, "
            f"and not a term: {listing(known, 30) or 'it has none'}."
        )


@dataclass(frozen=True, eq=False)
class Variable:
    """One column of some rows. It is set at all the times of the `timeline` too, as in at(...)."""

    design: Design
    table: Table
    timeline: Timeline | None
    name: str
    binary: bool  # whether it took just the values 0 and 1 in the fit

    def levels(self) -> list[Level] | None:
        """Those of a factor, or of a column of 0 and 1, with the reference first; else None."""
        recipe, column = self.design.recipe, self.table.columns[self.name]
        for label, node in recipe.formula.factors.items():
            wrapped = node.operation in ("C", "strata") and len(node.arguments) == 1
            inner = node.arguments[0] if wrapped else node
            levels = recipe.states.get(label, {}).get("levels")
            if levels and inner.operation == "column" and inner.value == self.name:
                reference = self.design.references.get(label)
                return sorted(levels, key=lambda level: str(level) != reference)
        if is_text(column):
            return [level for (level,) in Seen.of([as_labels(column)]).in_order()]
        binary = self.binary and np.isin(self.table.numbers(self.name), (0, 1)).all()
        return [0, 1] if binary else None

    def at(self, level: Level) -> Rows:
        """The rows, all at one level."""

        def constant(table: Table) -> Column:
            if isinstance(level, str):
                return Labels(np.zeros(len(table), np.int64), [level])
            return np.full(len(table), level)

        return self._rows(constant)

    def stepped(self, relative: bool) -> tuple[Rows, Floats]:
        """The rows a small step on, and each one's step: if `relative`, as a share of its value.

        A step is shortened until every column of the model is straight along it.
        """
        values = self.table.numbers(self.name)
        first = np.exp2(np.floor(np.log2(FIRST_STEP * (1 if relative else _spread(values)))))
        step = np.maximum(first, 4 * np.spacing(np.abs(values)) * (not relative))
        unit = values if relative else np.ones(len(values))
        start, usual = _columns(self._moved(0 * step, relative)), None
        for _ in range(_ATTEMPTS):
            moved, half = self._moved(step, relative), _columns(self._moved(step / 2, relative))
            changes = [end - own for end, own in zip(_columns(moved), start, strict=True)]
            usual = usual or [np.abs(change).mean() / first for change in changes]
            bent = _is_bent(start, half, changes, usual, step)
            if not (bent := bent | ((values + step * unit == values) & (unit != 0))).any():
                break
            step[bent | self._is_carried] /= _SHORTER
        else:
            row = int(bent.argmax())
            raise PriorwiseError(
                f"{cell(self.name, self.table.position[row])} is {values[row]:g}, where a term "
                "jumps or has no finite slope. Compare two values with contrast(average=True)."
            )
        if not any(usual) and all(own & _JUMPS for own in self._operations):
            raise PriorwiseError(
                f"`{self.name}` enters the formula only through conditions or rounding, so it has "
                "jumps and no slope. Compare two values with contrast(average=True)."
            )
        return moved, step

    @property
    def _is_carried(self) -> bool:
        """Whether a row's columns follow other rows' values, so that all need the same step."""
        carrying = self.timeline.places if self.timeline else ()
        return self.name in self.design.recipe.formula.inputs(carrying)

    @property
    def _operations(self) -> list[set[str]]:
        """Those that each factor applies to it."""
        formula = self.design.recipe.formula
        nodes = (formula.factors[label].walk() for label in formula.predicting)
        found = ({part.operation for part in node if self.name in part.inputs()} for node in nodes)
        return list(filter(None, found))

    def _moved(self, step: Floats, relative: bool) -> Rows:
        def values(table: Table) -> Column:
            own = with_numbers(
                Table({self.name: table.columns[self.name]}, table.position), [self.name]
            )
            old = own.numbers(self.name)
            return old + (step if table is self.table else step[0]) * (old if relative else 1)

        return self._rows(values)

    def _rows(self, values: Callable[[Table], Column]) -> Rows:
        def changed(table: Table) -> Table:
            return Table({**table.columns, self.name: values(table)}, table.position)

        timeline = self.timeline
        if timeline and self._is_carried:
            timeline = replace(timeline, table=changed(timeline.table))
        evaluator = Evaluator(changed(self.table), self.design.recipe.states, timeline)
        return self.design.rows(evaluator, response=False)


def _is_bent(
    start: list[Floats], half: list[Floats], changes: list[Floats], usual: list[float], step: Floats
) -> Booleans:
    """A slope that is far under its column's `usual` one need not be as exact."""
    bent = np.zeros(len(step), bool)
    for own, middle, change, slope in zip(start, half, changes, usual, strict=True):
        if slope:
            allowed = _BENT * (np.abs(change) + _BENT * slope * step) + 1e-14 * np.abs(own).max()
            bent |= np.abs(change - 2 * (middle - own)) > allowed
    return bent


def _columns(rows: Rows) -> list[Floats]:
    """All the numbers that the predictors are made of."""
    own = [column for each in (rows, *rows.further) for column in (*each.matrix.T, each.offset)]
    return own + [group.value for group in rows.all_groups]


def _spread(values: Floats) -> float:
    """A distance between values that no outlier sets."""
    distinct = np.unique(values)
    return float(np.median(np.abs(distinct - np.median(distinct))) or abs(distinct[0]) or 1.0)
