"""How an effect is spread over later times, and the steady value that a stock stands for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.curves.chain import Chain, CurveInput
from priorwise.data.design.curves import chain_of, order_of, source
from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.formula.expressions import Node
from priorwise.data.table import Table
from priorwise.numerics.arrays import Floats
from priorwise.results.result import Result

MOST_LAGS = 200
_KNOTS = 2001  # at which a steady curve is worked out, to be inverted between


@dataclass(frozen=True, eq=False)
class CarryOver:
    time: str  # the column that counts the steps
    shares: Floats  # (draws, lags): of one time's input, what acts 0, 1, 2, ... steps later


def carrier(design: Design, name: str) -> Node | None:
    """The first term that carries this variable over."""
    return next((n for n in design.curves if order_of(n) and name in source(n).inputs()), None)


def carry_over(result: Result, name: str, size: float) -> CarryOver | None:
    """For a pulse of this size, through the curves that carry and no others."""
    if (node := carrier(result.design, name)) is None:
        return None
    chain, theta = _chain(result, node)
    pulse, lags = np.append(size, np.zeros(MOST_LAGS - 1)), np.arange(MOST_LAGS)
    given = CurveInput(-1, pulse, np.array([0, MOST_LAGS]), lags)
    return CarryOver(order_of(node)[0].label, chain.carrying.apply(given, theta) / size)


def steady_equivalents(result: Result, table: Table, name: str) -> Floats:
    """For each fitted row, the value that would give its term's column if it were held steady.

    The curves' parameters are at their medians. With no carry-over, these are the rows' own values.
    """
    design, values = result.design, table.numbers(name)
    node = carrier(design, name)
    if node is None or source(node).operation != "column" or design.timeline is None:
        return values
    chain, theta = _chain(result, node)
    theta = np.median(theta, axis=0, keepdims=True)
    given = Evaluator(table, design.recipe.states, design.timeline).curve_input(node)
    last = max(at for at, curve in enumerate(chain.curves) if curve.carries) + 1
    chain = replace(chain, curves=chain.curves[:last], firsts=chain.firsts[:last])
    knots = given.values.max() * np.linspace(0, 1, _KNOTS) ** 2
    return np.interp(chain.apply(given, theta)[0], chain.steady(knots, theta)[0], knots)


def _chain(result: Result, node: Node) -> tuple[Chain, Floats]:
    """With draws of its parameters, or one row of them if all are known."""
    states = result.design.recipe.states
    chain, number = chain_of(node, states), states[node.label]["number"]
    if number < 0:
        return chain, np.array([chain.reference])
    values = np.concatenate(result.posterior.hyperparameters)
    return chain, result.model.curves[number].parameters(values)
