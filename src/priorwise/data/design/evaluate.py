"""The value of an expression on a table's complete rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorwise.curves.chain import CurveInput
from priorwise.data.columns import Column, Labels, as_labels, is_date, is_text, listing, zones_of
from priorwise.data.design.curves import at_reference, checked_input, order_of, source
from priorwise.data.design.levels import joined, places
from priorwise.data.design.timeline import Timeline
from priorwise.data.formula.expressions import Node
from priorwise.data.selection import weights_in
from priorwise.data.table import Table
from priorwise.data.transforms.functions import FUNCTIONS, LOGICAL, OPERATORS
from priorwise.data.transforms.learned import TRANSFORMS
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats, Integers


class Evaluator:
    """Evaluates nodes with the learned `states`, and marks the rows beyond a spline's knots."""

    def __init__(
        self, table: Table, states: Mapping[str, Any], timeline: Timeline | None = None,
        steady: bool = False,
    ) -> None:  # fmt: skip
        """If `steady`, a curve that carries takes each row as if it had always been so."""
        self.table, self.states, self.timeline, self.steady = table, states, timeline, steady
        self.extrapolated = np.zeros(len(table), dtype=bool)
        self._inputs: dict[str, CurveInput] = {}

    def on(self, table: Table) -> Evaluator:
        return Evaluator(table, self.states)

    def curve_input(self, node: Node) -> CurveInput:
        if node.label in self._inputs:
            return self._inputs[node.label]
        if self.steady or not order_of(node):
            x = checked_input(node, self.finite(source(node)), self.table)
            found = CurveInput.of(self.states[node.label]["number"], x, self.steady)
        elif self.timeline is None:
            raise PriorwiseError(
                f"`{node.label}` needs the fitted rows, which were not saved. Save with rows=True."
            )
        else:
            found = self.timeline.input(node, self)
        return self._inputs.setdefault(node.label, found)

    def numbers(self, node: Node) -> Floats:
        return self.table.numbers(node.label, self.value(node))

    def finite(self, node: Node) -> Floats:
        return self.check_finite(self.numbers(node), node.label)

    def check_finite(self, values: Floats, label: str) -> Floats:
        cure = "Correct or remove the row, or use a transform that is defined there."
        self.table.refuse(label, values, ~np.isfinite(values), f"not a finite number. {cure}")
        return values

    def labels(self, node: Node) -> Labels:
        value = self.value(node)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            self.check_finite(value, node.label)
        return as_labels(value)

    def level_codes(self, node: Node, levels: list[Any]) -> Integers:
        """Each row's place among the levels. A level that is not among them is refused."""
        codes = places(labels := self.labels(node), levels)
        why = f"which is not one of the model's levels: {listing(levels)}."
        self.table.refuse(node.label, labels, codes < 0, f"{why} Correct or remove the row.")
        return codes

    def value(self, node: Node) -> Column:
        operation, rows = node.operation, len(self.table)
        if operation == "column":
            return self.table.columns[node.value]
        if operation in ("I", "C", "offset"):
            return self.value(node.arguments[0])
        if operation == "curve":
            return at_reference(node, self.states, self.curve_input(node))
        if operation == "strata":
            return joined([self.labels(argument) for argument in node.arguments])
        if operation == "constant" and isinstance(node.value, str):
            return Labels(np.zeros(rows, dtype=np.int64), [node.value])
        if operation == "constant":
            return np.broadcast_to(float(node.value), rows)
        if operation in ("In", "NotIn"):
            among = places(self.labels(node.arguments[0]), node.value) >= 0
            return among ^ (operation == "NotIn")
        with np.errstate(all="ignore"):
            return self._transform(node) if operation in TRANSFORMS else self._compute(node)

    def _transform(self, node: Node) -> Floats:
        x, state = self.finite(node.arguments[0]), self.states[node.label]
        if "knots" in state and not state.get("cyclic"):
            self.extrapolated |= (x < state["knots"][0]) | (x > state["knots"][-1])
        return TRANSFORMS[node.operation].apply(x, state)

    def _compute(self, node: Node) -> Column:
        operation, values = node.operation, [self.value(side) for side in node.arguments]
        labels = [side.label for side in node.arguments]
        if any(map(is_date, values)):
            zones = set().union(*map(zones_of, values))
            values = [_date_in(*side, zones) for side in zip(node.arguments, values, strict=True)]
        elif operation in ("Eq", "NotEq") and any(map(is_text, values)):
            left, right = map(as_labels, values)
            return (places(left, right.values) == right.codes) ^ (operation == "NotEq")
        numbers = list(map(self.table.numbers, labels, values))
        if operation in LOGICAL and not all(np.isin(side, (0, 1)).all() for side in numbers):
            raise PriorwiseError(
                f"In `{node.label}`, &, | and ~ need conditions. Bracket each: (x > 1) & (z < 5)."
            )
        result = (OPERATORS.get(operation) or FUNCTIONS[operation][0])(*numbers)
        if result.dtype == bool or operation == "where":  # these would hide an undefined value
            for at in range(1 if operation == "where" else len(numbers)):
                self.check_finite(numbers[at], labels[at])
        return result


def counts_in(table: Table, node: Node | None) -> Floats:
    """Weights or totals; ones unless the table has all of their columns."""
    if node is None or not table.columns.keys() >= set(node.variables()):
        return np.ones(len(table))
    return weights_in(table, node.label, Evaluator(table, {}).value(node))


def _date_in(node: Node, value: Column, zones: set[Any]) -> Column:
    """Beside a date, quoted text is a date, in that date's time zone unless it gives its own."""
    if node.operation != "constant" or not isinstance(node.value, str):
        return value
    date = pd.to_datetime(node.value, format="ISO8601", errors="coerce")
    if pd.isna(date) or not node.value[0].isdigit():
        raise PriorwiseError(f"{node.label} is not a date. Write it as '2024-01-31'.")
    if date.tz is None and len(zones) > 1:
        raise PriorwiseError(
            f"The dates beside {node.label} have several time zones or offsets. Say which is "
            f"meant, as in '{date:%Y-%m-%dT%H:%M}+01:00'."
        )
    if date.tz is None and zones:
        date = date.tz_localize(next(iter(zones)), ambiguous=True, nonexistent="shift_forward")
    return np.broadcast_to(date.to_datetime64(), len(value))
