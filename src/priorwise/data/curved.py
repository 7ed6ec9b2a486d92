"""The columns of a matrix that follow curves' learned parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorwise.curves.chain import CurveInput
from priorwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class CurvedColumn:
    """In each row, the multiplier times the curve of each of its inputs."""

    column: int
    inputs: tuple[int, ...]
    multiplier: Floats


@dataclass(frozen=True, eq=False)
class CurveRows:
    """Curved columns and the inputs that they share.

    Where they stand for weights on coefficients, each weight is its column's sum. A column may then
    come several times, and columns differ in length.
    """

    inputs: tuple[CurveInput, ...]
    columns: tuple[CurvedColumn, ...]

    @property
    def places(self) -> list[int]:
        return [each.column for each in self.columns]

    def take(self, part: Integers | slice) -> CurveRows:
        return CurveRows(
            tuple(replace(each, point=each.point[part]) for each in self.inputs),
            tuple(replace(each, multiplier=each.multiplier[part]) for each in self.columns),
        )

    def of_term(self, term: int) -> CurveRows:
        """The columns that have this curve term."""
        own = (c for c in self.columns if any(self.inputs[at].term == term for at in c.inputs))
        return CurveRows(self.inputs, tuple(own))

    def moved(self, places: Integers) -> CurveRows:
        """With each column at its place among others."""
        columns = (replace(each, column=int(places[each.column])) for each in self.columns)
        return CurveRows(self.inputs, tuple(columns))

    def summed(self, column: CurvedColumn, share: Floats) -> CurveRows:
        """One column's sum with these weights. Rows that share a point become one."""
        inputs, multiplier = [self.inputs[at] for at in column.inputs], share * column.multiplier
        if len(inputs) == 1:
            point, place = np.unique(inputs[0].point, return_inverse=True)
            inputs = [replace(inputs[0], point=point)]
            multiplier = np.bincount(place, multiplier).astype(float)
        own = CurvedColumn(column.column, tuple(range(len(inputs))), multiplier)
        return CurveRows(tuple(inputs), (own,))


def added_up(parts: Sequence[tuple[float, CurveRows]]) -> CurveRows:
    """The sum of these multiples of weights."""
    inputs: list[CurveInput] = []
    columns: list[CurvedColumn] = []
    for multiple, part in parts:
        for each in part.columns:
            own = tuple(len(inputs) + at for at in each.inputs)
            columns.append(CurvedColumn(each.column, own, multiple * each.multiplier))
        inputs += part.inputs
    return CurveRows(tuple(inputs), tuple(columns))


def one_after_another(parts: Sequence[CurveRows]) -> CurveRows:
    """The same columns in several sets of rows, each with series of its own."""
    inputs = []
    for own in zip(*(part.inputs for part in parts), strict=True):
        starts = np.cumsum([0, *(len(each.values) for each in own)])
        pairs = list(zip(own, starts, strict=False))
        bounds = np.concatenate([*(each.bounds[:-1] + at for each, at in pairs), starts[-1:]])
        point = np.concatenate([each.point + at for each, at in pairs])
        values = np.concatenate([each.values for each in own])
        inputs.append(CurveInput(own[0].term, values, bounds, point, _resumes(own)))
    columns = (
        replace(own[0], multiplier=np.concatenate([each.multiplier for each in own]))
        for own in zip(*(part.columns for part in parts), strict=True)
    )
    return CurveRows(tuple(inputs), tuple(columns))


def _resumes(inputs: Sequence[CurveInput]) -> Integers | None:
    if all(each.resumes is None for each in inputs):
        return None
    return np.concatenate(
        [np.full(len(i.bounds) - 1, -1) if i.resumes is None else i.resumes for i in inputs]
    )
