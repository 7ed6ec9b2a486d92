"""Where each variable's values lie, and the mean response as one of them varies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Column, Labels, Level
from priorwise.data.design.design import Design
from priorwise.data.selection import weights_in
from priorwise.families.levels import Levelled
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.results.intervals import select_quantiles, tails
from priorwise.results.result import Result

POINTS = 101


@dataclass(frozen=True)
class Extent:
    """A typical value, and either levels or a range. A date has neither."""

    typical: Level
    levels: tuple[Level, ...] = ()
    ends: tuple[float, ...] = ()
    dtype: str | None = None  # of a date or a duration, whose typical value counts its units

    @property
    def grid(self) -> list[Any]:
        return np.linspace(*self.ends, num=POINTS).tolist() if self.ends else list(self.levels)  # type: ignore[call-overload]


def extents(result: Result) -> Mapping[str, Extent]:
    """An entry for each variable on the formula's right side."""
    table = result.prepared.glimpse
    if table is None:
        return result.stored.get("extents", {})
    levels = _levels(result.design)
    weights = result.design.recipe.weights
    counts = weights_in(table, weights.trials) * weights_in(table, weights.freq_weights)
    return {
        name: _extent(table.columns[name], levels.get(name, ()), counts)
        for name in result.design.variables
    }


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
    return Extent(middle.item(), ends=ends)


def varying(result: Result, known: Mapping[str, Extent]) -> list[str]:
    """The variables that have coefficients, and values to run through."""
    formula = result.design.recipe.formula
    formula = formula if result.model.family.identity_link else formula.whole
    names = formula.variables(dict.fromkeys(label for term in formula.terms for label in term))
    return [name for name in names if name in known and (known[name].ends or known[name].levels)]


def partners(design: Design, name: str) -> list[str]:
    """The other variables in the terms that have this one."""
    formula = design.recipe.formula
    terms = (formula.variables(term) for term in formula.terms)
    return list(dict.fromkeys(v for term in terms if name in term for v in term if v != name))


def effect(
    result: Result, known: Mapping[str, Extent], settings: Mapping[str, Any], prob: float
) -> Floats:
    """The mean response's median and interval, (3, rows), with all else typical and no group.

    For categories it is each level's probability, (3, rows, levels).
    """
    typical = {
        name: np.array(each.typical).astype(each.dtype)[()] if each.dtype else each.typical
        for name, each in known.items()
    }
    rows = result.design.encode(pd.DataFrame(typical | dict(settings))).rows
    posterior = result.posterior
    eta = linear_predictor(result.model, rows, np.concatenate(posterior.coefficients))
    if isinstance(family := result.model.family, Levelled):
        means = family.probabilities(eta)
    else:
        means = family.mean_response(eta, posterior.hyperparameters[..., 0].reshape(-1, 1))
    return select_quantiles(np.ascontiguousarray(means.T), (0.5, *tails(prob)))
