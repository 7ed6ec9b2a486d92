"""Where each variable's values lie, and the mean response as one of them varies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Column, Labels, Level, is_text
from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import counts_in
from priorwise.data.glimpse import glimpse
from priorwise.data.rows import Rows
from priorwise.data.selection import weights_in
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.results.intervals import select_quantiles, tails
from priorwise.results.pointwise import fitted_table, observations
from priorwise.results.result import Result

POINTS = 101
MOST_ROWS = 20_000  # that quantiles are taken from: they fix one to a third of a percentile
SHARES = (0.1, 0.5, 0.9)  # of the rows, below the settings of a number that interacts


@dataclass(frozen=True)
class Extent:
    """A typical value, and either levels or a range. A date has neither."""

    typical: Level
    levels: tuple[Level, ...] = ()
    ends: tuple[float, ...] = ()
    dtype: str | None = None  # of a date or a duration, whose typical value counts its units
    quantiles: tuple[tuple[float, float], ...] = ()  # with a range: (share below, value), distinct

    @property
    def grid(self) -> list[Any]:
        return np.linspace(*self.ends, num=POINTS).tolist() if self.ends else list(self.levels)  # type: ignore[call-overload]


def extents(result: Result) -> Mapping[str, Extent]:
    """An entry for each variable on the formula's right side."""
    prepared, design = result.prepared, result.design
    if (table := prepared.glimpse) is None:
        stored = result.stored.get("extents", {})
        if all(each.quantiles for each in stored.values() if each.ends):
            return stored
        found = _of_rows(result)  # release 0.1.0 saved no quantiles
        return {
            name: replace(each, quantiles=found.get(name, each).quantiles)
            for name, each in stored.items()
        }
    if len(table) < prepared.count and (found := _of_rows(result)):
        return found
    weights = design.recipe.weights
    counts = weights_in(table, weights.freq_weights)
    counts *= counts_in(table, weights.size) if weights.trials else 1
    return _of_table(design, table, counts)


def fitted_variables(result: Result) -> Table | None:
    """The variables of the fitted rows, if those are at hand."""
    return None if result.model.rows is None else fitted_table(result)


def _of_rows(result: Result) -> dict[str, Extent]:
    """Ranges from all the fitted rows, and the rest from many of them."""
    rows, whole = result.model.own_rows, fitted_variables(result)
    if rows is None or whole is None:
        return {}
    counts = observations(result.design, rows)
    some = glimpse(Table(whole.columns, np.arange(len(whole))), MOST_ROWS)
    kinds = (result.prepared.glimpse or some).columns  # the matrix has True and False as numbers
    truths = (name for name in some.columns if getattr(kinds[name], "dtype", None) == "bool")
    some = Table({**some.columns, **{n: some.numbers(n) == 1 for n in truths}}, some.position)
    found = _of_table(result.design, some, counts[some.position])
    for name, each in found.items():
        if each.ends:
            values = whole.numbers(name)
            found[name] = replace(each, ends=(values.min().item(), values.max().item()))
    return found


def _of_table(design: Design, table: Table, counts: Floats) -> dict[str, Extent]:
    levels, found = _levels(design), {}
    for name in filter(table.columns.__contains__, design.variables):
        column = table.columns[name]
        nullable = isinstance(column, Labels) and not is_text(column)
        if nullable and name not in levels and name not in design.recipe.keys:
            column = table.numbers(name)
        found[name] = _extent(column, levels.get(name, ()), counts)
    return found


def _levels(design: Design) -> dict[str, tuple[Level, ...]]:
    """The levels of the variables that enter as factors."""
    found = {}
    for label, node in design.recipe.formula.factors.items():
        inner = node.arguments[0] if node.operation in ("C", "strata") else node
        state = design.recipe.states.get(label) or {}
        if inner.operation == "column" and len(node.arguments) < 2 and "levels" in state:
            found[inner.value] = tuple(state["levels"])
    return found


def _extent(column: Column, levels: tuple[Level, ...], counts: Floats) -> Extent:
    if isinstance(column, Labels):
        return Extent(column.values[np.bincount(column.codes, counts).argmax()], levels)
    order = np.argsort(column)
    ordered, reached = column[order], counts[order].cumsum()
    middle = ordered[np.searchsorted(reached[:-1], reached[-1] / 2, "right")]
    if column.dtype.kind in "mM":
        return Extent(int(middle.astype(np.int64)), dtype=str(column.dtype))
    ends = ordered[0].item(), ordered[-1].item()
    if levels or ((ordered == ends[0]) | (ordered == ends[1])).all():
        return Extent(middle.item(), levels or tuple(dict.fromkeys(ends)))
    return Extent(middle.item(), ends=ends, quantiles=_quantiles(ordered, reached / reached[-1]))


def _quantiles(ordered: Floats, reached: Floats) -> tuple[tuple[float, float], ...]:
    """At `SHARES`. If one value fills them all, it and the middle of the rows on either side."""

    def at(shares: Any) -> dict[float, float]:
        values = ordered[np.searchsorted(reached[:-1], shares, "right")].tolist()
        return dict(zip(values, map(float, shares), strict=True))

    found = at(SHARES) | at([0.5])
    if len(found) == 1:
        below, tied = (np.searchsorted(ordered, min(found), side) for side in ("left", "right"))
        found = at([np.append(0, reached)[below] / 2, (1 + reached[tied - 1]) / 2]) | found
    return tuple((found[value], value) for value in sorted(found))


def varying(result: Result, known: Mapping[str, Extent]) -> list[str]:
    """The variables that have coefficients, and values to run through."""
    formula = result.design.recipe.formula
    formula = formula if result.model.family.identity_link else formula.whole
    names = formula.inputs(dict.fromkeys(label for term in formula.terms for label in term))
    return [name for name in names if name in known and (known[name].ends or known[name].levels)]


def partners(design: Design, name: str) -> list[str]:
    """The other variables in the terms that have this one."""
    formula = design.recipe.formula
    terms = (formula.inputs(term) for term in formula.terms)
    return list(dict.fromkeys(v for term in terms if name in term for v in term if v != name))


def typical_rows(result: Result, known: Mapping[str, Extent], settings: Mapping[str, Any]) -> Rows:
    """Rows with these settings, and with all else typical. What is carried over has settled."""
    typical = {
        name: np.array(each.typical).astype(each.dtype)[()] if each.dtype else each.typical
        for name, each in known.items()
    }
    encoded = result.design.encode(pd.DataFrame(typical | dict(settings)), steady=True)
    if not encoded.complete.all():
        raise PriorwiseError("These settings have a missing value, or no exposure. Give others.")
    return encoded.rows


def effect(
    result: Result, known: Mapping[str, Extent], settings: Mapping[str, Any], prob: float
) -> Floats:
    """The mean response's median and interval, (3, rows), with all else typical and no group.

    For categories it is each level's probability, (3, rows, levels).
    """
    rows, posterior = typical_rows(result, known, settings), result.posterior
    coefficients, values = map(np.concatenate, (posterior.coefficients, posterior.hyperparameters))
    eta = linear_predictor(result.model, rows, coefficients, values=values)
    if isinstance(family := result.model.family, Levelled):
        means = family.probabilities(eta)
    else:
        means = family.mean_response(eta, posterior.hyperparameters[..., 0].reshape(-1, 1))
    return select_quantiles(np.ascontiguousarray(means.T), (0.5, *tails(prob)))
