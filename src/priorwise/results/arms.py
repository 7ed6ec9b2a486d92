"""The variable whose levels a study compares, and which rows have each level."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from priorwise.data.columns import Labels, Level
from priorwise.data.design.levels import places
from priorwise.data.rows import Rows
from priorwise.data.variables import plain_columns
from priorwise.errors import PriorwiseError
from priorwise.model.averages import calls_in, read_call
from priorwise.numerics.arrays import Integers
from priorwise.results.extents import extents
from priorwise.results.pointwise import fitted_table
from priorwise.results.probability import event_of
from priorwise.results.quantities import reader_of
from priorwise.results.result import Result

MOST_ARMS = 8
_ARM = re.compile(r"(?<![a-z])(arm|trt|treat|drug|therapy|placebo)", re.IGNORECASE)
_CONTROLS = ("placebo", "control")


@dataclass(frozen=True)
class Arms:
    """A factor, or a number with two values. The control is the first level."""

    variable: str
    levels: tuple[Level, ...]

    def name(self, level: Level) -> str:
        """As in "placebo", or "treated = 1"."""
        if isinstance(level, str):
            return level
        return f"{self.variable} = {level if isinstance(level, bool) else format(level, '.10g')}"

    def call(self, function: str, level: Level) -> str:
        """As in "at(`arm`='placebo')"."""
        return f"{function}(`{self.variable}`={level!r})"


def arms_of(result: Result, event: str | None) -> Arms | None:
    """Of the first variable with few levels that the event, a belief or its own name points to."""
    design = result.design
    if not design.has_formula:
        return None
    keys = (site.key for site in result.model.sites if not site.default)
    candidates = [
        *(_in_event(result, event) if event else ()),
        *(name for name in design.variables if _ARM.search(name)),
        *(name for key in keys for name in _set_in(result, key)),
        *design.variables * (len(design.variables) == 1),
    ]
    for name in dict.fromkeys(candidates):
        if 2 <= len(levels := _levels(result, name)) <= MOST_ARMS:
            reference = design.references.get(name)
            order = sorted(
                levels, key=lambda at: (str(at).lower() not in _CONTROLS, str(at) != reference)
            )
            return Arms(name, tuple(order))
    return None


def _set_in(result: Result, text: str) -> Iterator[str]:
    for call in calls_in(text, result.design, result.model.names):
        yield from read_call(call).settings


def _in_event(result: Result, event: str) -> Iterator[str]:
    design = result.design
    yield from _set_in(result, event)
    for part in event_of(result, event).comparisons():
        for name in part.written or part.weights:
            for term, columns in design.terms.items():
                if name in (design.names[at] for at in columns):
                    yield from design.recipe.formula.variables(design.term_factors.get(term, ()))


def _levels(result: Result, name: str) -> tuple[Level, ...]:
    """A history may have one that the trial lacks."""
    rows, column = result.model.rows, plain_columns(result.design).get(name)
    known = extents(result).get(name)
    if known and (known.ends or rows is None or column is None):
        return known.levels
    if rows is None or column is None:
        return ()
    values = np.unique(rows.matrix[:, column]).tolist()
    return tuple(values) if len(values) == 2 else ()


def own_members(result: Result, arms: Arms) -> Integers | None:
    """The place of each fitted row's level, if every one is known."""
    column = fitted_table(result).columns.get(arms.variable)
    if isinstance(column, Labels):
        found = places(column, list(arms.levels))
        return None if (found < 0).any() else found
    return None if column is None else _matching(column[:, None], np.array([arms.levels]).T)


def earlier_members(result: Result, arms: Arms, rows: Rows) -> Integers | None:
    """The same for an earlier study, of which only the columns are kept."""
    design, reader = result.design, reader_of(result)
    columns = [
        at
        for at, parts in enumerate(design.products)
        if {name for part in parts for name in part.node.variables()} == {arms.variable}
    ]
    with suppress(PriorwiseError):
        lead = f"{design.title}~" * bool(design.title)
        weights = [reader.quantity(lead + arms.call("at", at)).weights for at in arms.levels]
        names = [result.model.names[at] for at in columns]
        codes = np.array([[own.get(name, 0.0) for name in names] for own in weights])
        return _matching(rows.matrix[:, columns], codes)
    return None


def _matching(values: np.ndarray, codes: np.ndarray) -> Integers | None:
    """The code that each row of values equals, if each equals just one."""
    same = np.array([np.isclose(values, code, 1e-12, 1e-12).all(axis=1) for code in codes])
    return same.argmax(axis=0) if (same.sum(axis=0) == 1).all() else None
