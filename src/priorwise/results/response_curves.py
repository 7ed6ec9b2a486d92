"""What a steady value of each curve's column adds to the mean response."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from priorwise.data.design.curves import source
from priorwise.data.design.design import Design
from priorwise.errors import PriorwiseError
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.results.contributions import adds_up, amount_of
from priorwise.results.extents import POINTS, extents, partners, typical_rows, varying
from priorwise.results.result import Result

REACH = 1.25  # of the greatest fitted value, to which a grid runs
MOST_SETTINGS = 10_000  # of the factors that one column interacts with


@dataclass(frozen=True, eq=False)
class ResponseCurve:
    """All else is typical, with no group's effect, and whatever is carried over has settled."""

    variable: str
    settings: Mapping[str, Any]  # the levels of the factors that it interacts with
    grid: Floats  # the first value is that against which the others are compared: zero, as a rule
    draws: Floats  # (draws, grid), in `units`
    fitted: tuple[float, ...]  # the least and the greatest value in the fitted rows
    units: str


def curve_variables(result: Result) -> list[str]:
    """The numeric columns that are in a curve, and move the mean."""
    known = extents(result)
    inside = {name for node in result.design.curves for name in node.inputs()}
    names = (name for name in varying(result, known) if name in inside)
    return [name for name in names if not isinstance(known[name].grid[0], str)]


def curve_settings(result: Result, name: str) -> list[dict[str, Any]]:
    """The combinations of the levels of the factors that it interacts with."""
    known = extents(result)
    factors = [other for other in partners(result.design, name) if known[other].levels]
    levels = product(*(known[each].levels for each in factors))
    return [dict(zip(factors, each, strict=True)) for each in islice(levels, MOST_SETTINGS)]


def response_curves(
    result: Result, name: str, scale: str = "response", reach: float = 0.0
) -> Iterator[ResponseCurve]:
    """One for each of its settings. Its grid runs past `reach`, if it can pass the data."""
    values = extents(result)[name].grid
    low, high = float(min(values)), float(max(values))
    bare = _is_bare(result.design, name)
    start, stop = (0.0, REACH * max(high, reach)) if bare else (low, high)
    grid = start + (stop - start) * np.linspace(0, 1, POINTS) ** 2  # curves bend most at first
    for settings in curve_settings(result, name):
        draws, units = added(result, {**settings, name: grid}, scale)
        yield ResponseCurve(name, settings, grid, draws, (low, high), units)


def _is_bare(design: Design, name: str) -> bool:
    """Whether it is in no call but a curve. Another may be undefined beyond the fitted values."""
    formula = design.recipe.formula
    nodes = (formula.factors[label] for label in formula.predicting)
    own = (source(n) if n.operation == "curve" else n for n in nodes if name in n.inputs())
    return all(node.operation == "column" for node in own)


def added(
    result: Result, settings: Mapping[str, Any], scale: str, shifts: Floats | float = 0.0
) -> tuple[Floats, str]:
    """(draws, rows): each mean less the first, and its units. `shifts` add to the linear predictor.

    Ordered levels and times to an event have no mean to add to, so theirs are on that predictor.
    """
    model, posterior = result.model, result.posterior
    if model.predictors[0].name:
        raise PriorwiseError('Each level has a curve of its own. Try plot("effects").')
    rows = typical_rows(result, extents(result), settings)
    coefficients, values = map(np.concatenate, (posterior.coefficients, posterior.hyperparameters))
    eta = linear_predictor(model, rows, coefficients, values=values)
    found, units = eta if model.single else eta[:, 0], "the linear predictor"
    found += shifts
    if adds_up(result):
        means, units = amount_of(result, scale)
        found = means(eta.T, values[:, 0], rows.size).T
    return found - found[:, :1], units
