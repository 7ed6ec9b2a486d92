"""What a steady value of each curve's column adds to the mean response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from priorwise.data.design.curves import source
from priorwise.data.design.design import Design
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.results.contributions import amount_of
from priorwise.results.extents import POINTS, extents, partners, typical_rows
from priorwise.results.result import Result

REACH = 1.25  # of the greatest fitted value, to which a grid runs
MOST_SETTINGS = 50  # of the factors that one column interacts with


@dataclass(frozen=True, eq=False)
class ResponseCurve:
    """All else is typical, with no group's effect, and whatever is carried over has settled."""

    variable: str
    settings: Mapping[str, Any]  # the levels of the factors that it interacts with
    grid: Floats  # the first value is that against which the others are compared: zero, as a rule
    draws: Floats  # (draws, grid), in `units`
    fitted: tuple[float, ...]  # the least and the greatest value in the fitted rows
    units: str


def response_curves(result: Result, scale: str = "response") -> list[ResponseCurve]:
    """One for each column that is in a curve, and each level of the factors that it meets."""
    design, known, found = result.design, extents(result), []
    for name in dict.fromkeys(name for node in design.curves for name in node.inputs()):
        if not (ends := known[name].ends or known[name].levels) or isinstance(ends[0], str):
            continue
        low, high = float(min(ends)), float(max(ends))
        start, stop = (0.0, REACH * high) if _is_bare(design, name) else (low, high)
        grid = np.linspace(start, stop, POINTS)
        factors = [other for other in partners(design, name) if known[other].levels]
        for levels in islice(product(*(known[each].levels for each in factors)), MOST_SETTINGS):
            settings = dict(zip(factors, levels, strict=True))
            draws, units = _added(result, {**settings, name: grid}, scale)
            found.append(ResponseCurve(name, settings, grid, draws, (low, high), units))
    return found


def _is_bare(design: Design, name: str) -> bool:
    """Whether it is in no call but a curve. Another may be undefined beyond the fitted values."""
    formula = design.recipe.formula
    nodes = (formula.factors[label] for label in formula.predicting)
    own = (source(n) if n.operation == "curve" else n for n in nodes if name in n.inputs())
    return all(node.operation == "column" for node in own)


def _added(result: Result, settings: Mapping[str, Any], scale: str) -> tuple[Floats, str]:
    rows, posterior = typical_rows(result, extents(result), settings), result.posterior
    coefficients, values = map(np.concatenate, (posterior.coefficients, posterior.hyperparameters))
    means, units = amount_of(result, scale)
    eta = linear_predictor(result.model, rows, coefficients, values=values)
    found = means(eta.T, values[:, 0], rows.size).T
    return found - found[:, :1], units
