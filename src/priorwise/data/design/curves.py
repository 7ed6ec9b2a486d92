"""Curve terms: what each learns of the data, and its input in any rows.

A term's state is plain JSON: its parameters' `names`, where each curve's start (`firsts`), their
`reference` values, which are `learned`, and its `number` among the terms that learn any. One that
carries also has what `timeline` describes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from priorwise.curves.base import CURVES, Curve, Parameter
from priorwise.curves.chain import Chain, CurveInput
from priorwise.data.formula.expressions import Node
from priorwise.data.formula.parts import Formula
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import Spread

_UNSPOKEN = str.maketrans("", "", " `'\"")


def curve_nodes(formula: Formula) -> list[Node]:
    """The curve terms of all the formulas."""
    nodes = (formula.factors[label] for label in formula.predicting)
    return [node for node in nodes if node.operation == "curve"]


def stages(node: Node) -> list[Node]:
    """The calls of a curve term, the innermost first."""
    return [*stages(node.arguments[0]), node] if node.operation == "curve" else []


def source(node: Node) -> Node:
    """What the innermost curve is applied to."""
    return stages(node)[0].arguments[0]


def order_of(node: Node) -> tuple[Node, ...]:
    """The time, then the columns that tell series apart. Empty if the term does not carry."""
    return max((stage.arguments[1:] for stage in stages(node)), key=len)


def curves_of(node: Node) -> tuple[Curve, ...]:
    return tuple(CURVES[stage.value](**stage.options) for stage in stages(node))


def chain_of(node: Node, states: Mapping[str, Any]) -> Chain:
    state = states[node.label]
    parts = (tuple(state[name]) for name in ("firsts", "names", "reference"))
    return Chain(node.label, curves_of(node), *parts)


def is_learned(node: Node, states: Mapping[str, Any]) -> bool:
    return node.operation == "curve" and states[node.label]["number"] >= 0


def checked_input(node: Node, x: Floats, table: Table) -> Floats:
    """The innermost curve's input, in the table's rows."""
    curve, name = curves_of(node)[0], source(node).label
    cure = "Correct it: a refund belongs to the time that it refunds." * bool(order_of(node))
    why = f"but {curve.name}() needs {curve.needs}. {cure or 'Correct it, or shift the column.'}"
    table.refuse(name, x, ~curve.accepts(x), why)
    return x


def at_reference(node: Node, states: Mapping[str, Any], given: CurveInput) -> Floats:
    """The term's column, at its parameters' reference values."""
    chain, stocks = chain_of(node, states), states[node.label].get("stocks")
    column = chain.apply(given, np.array([chain.reference]), stocks and np.array([stocks]))
    return column[0]


def parameters_of(node: Node, x: Floats) -> Iterator[tuple[int, str, Parameter]]:
    """Each with its curve's place and its key. A curve's defaults follow its steady input."""
    name, x = source(node).label, np.unique(x)
    for place, curve in enumerate(curves := curves_of(node)):
        try:
            if not x.any():
                raise ValueError(f"`{name}` is zero in every row; take the term out")
            own = curve.parameters(x)
        except ValueError as error:
            raise PriorwiseError(f"Cannot compute `{node.label}`: {error}.") from error
        yield from ((place, f"{each.name}({name})", each) for each in own)
        if curves[place + 1 :]:
            typical = [each.typical(default_of(each)) for each in own]
            x = Chain(node.label, (curve,), (0,), (), ()).steady(x, np.array([typical]))[0]


def default_of(parameter: Parameter) -> Spread:
    found = parameter.read(parameter.prior, parameter.name)
    assert isinstance(found, Spread)
    return found


def learn_parameters(
    node: Node, parameters: list[tuple[int, str, Parameter]], priors: Any, earlier: list[Any]
) -> dict[str, Any]:
    """A term's state. A parameter that one of the `earlier` terms has is the same parameter."""
    given = priors.items() if isinstance(priors, Mapping) else ()
    stated = {key.translate(_UNSPOKEN): value for key, value in given if isinstance(key, str)}
    shared = {
        n: v for each in earlier for n, v in zip(each["names"], each["reference"], strict=True)
    }
    places, names, reference, learned = [], [], [], []
    for place, key, parameter in parameters:
        prior = parameter.read(stated.get(key.translate(_UNSPOKEN), parameter.prior), key)
        places.append(place)
        names.append(key)
        learned.append(isinstance(prior, Spread))
        value = parameter.typical(prior) if isinstance(prior, Spread) else prior
        reference.append(shared.get(key, value))
    return {
        "names": names,
        "firsts": np.searchsorted(places, range(len(stages(node)))).tolist(),
        "reference": reference,
        "learned": learned,
        "number": sum(each["number"] >= 0 for each in earlier) if any(learned) else -1,
    }
