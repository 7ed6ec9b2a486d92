"""The amount that a formula's left side stands for, and the way back to it.

The left side is reduced to a sum of atoms, so that `100 * log10(y / 1000 + 1)` is known for a
multiple of log(y + 1000), plus a constant, however it was spelt.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.formula.expressions import Node
from priorwise.data.transforms.functions import FUNCTIONS, LOGICAL, OPERATORS
from priorwise.data.transforms.learned import STATISTICS
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats

_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_POWERS = {"sqrt": 1 / 2, "cbrt": 1 / 3, "square": 2.0, "reciprocal": -1.0}
_CONDITIONS = {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE", "In", "NotIn", *LOGICAL}


@dataclass(frozen=True)
class _Sum:
    """Σ weight × atom + constant. An atom that is text is a column, or a condition."""

    terms: tuple[tuple[str | _Product | _Log, float], ...] = ()
    constant: float = 0.0


@dataclass(frozen=True)
class _Product:
    """Π factor ** power."""

    factors: tuple[tuple[_Sum, float], ...]


@dataclass(frozen=True)
class _Log:
    of: _Sum


class _OtherTransformError(Exception):
    """The left side has an operation that is not arithmetic or a logarithm."""


@dataclass(frozen=True)
class Logarithm:
    """The left side is constant + slope × log(amount / unit + shift)."""

    constant: float
    slope: float
    shift: float
    unit: float

    def __call__(self, values: Floats, variance: Floats | float = 0.0) -> Floats:
        """The amount; or with the variance of a normal error about these values, its mean."""
        power = (values - self.constant + variance / (2 * self.slope)) / self.slope
        with np.errstate(over="ignore"):
            return (np.exp(power) - self.shift) * self.unit


def to_amount(design: Design, family: Family) -> Callable[..., Floats] | None:
    """The function from the left side's values to a multiple of the amount, if there is one.

    An amount is a column, a condition, or a sum or quotient of several columns. Under a
    logarithm the function is a `Logarithm`, and gives what that was taken of, less any constant.
    """
    if family.binary or design.recipe.formula.response.operation == "Surv":  # however it is spelt
        return np.positive
    node = design.recipe.formula.response
    if family.discrete and node.operation == "round":  # a count that was made from a rate
        node = node.arguments[0]
    if node.operation == "Interval":  # either end will do, unless it only marks the open rows
        node = min(node.arguments, key=lambda end: not end.variables() or end.operation == "where")
    try:
        left = _reduce(node, design.recipe.states)
    except (_OtherTransformError, ArithmeticError, ValueError):
        return None
    if _is_amount(left):
        return np.positive
    factors = [(atom.of, weight) for atom, weight in left.terms if isinstance(atom, _Log)]
    if not factors or len(factors) < len(left.terms):
        return None
    (first, slope), shift = factors[0], 0.0
    if len(factors) == 1 and first.terms[0][1] > 0 and _is_amount(_Sum(first.terms)):
        shift = first.constant
    elif _is_quotient(factors):
        slope = abs(slope)
    else:
        return None
    logarithms = [part for part in node.walk() if part.operation in (*_BASES, "log1p")]
    logarithms, unit = [part for part in logarithms if part.variables()], 1.0
    if len(logarithms) == 1:  # as in log(y / 1000), whose amount is in thousands
        own = _reduce(logarithms[0], design.recipe.states)
        unit = math.exp(own.constant * left.terms[0][1] / own.terms[0][1] / slope)
    return Logarithm(left.constant, slope, shift, unit)


def _is_amount(value: _Sum) -> bool:
    return not value.constant and all(
        _is_quotient(atom.factors) if isinstance(atom, _Product) else isinstance(atom, str)
        for atom, _ in value.terms
    )


def _is_quotient(factors: Iterable[tuple[_Sum, float]]) -> bool:
    """Whether these are several amounts, led by one with the lowest power, as in `mass / h^2`."""
    amounts, powers = zip(*((factor, abs(power)) for factor, power in factors), strict=True)
    return len(amounts) > 1 and all(map(_is_amount, amounts)) and powers[0] < min(powers) * 1.001


def _reduce(node: Node, states: Mapping[str, Any]) -> _Sum:
    operation = node.operation
    if operation == "column" or operation in _CONDITIONS:
        return _Sum(((node.label, 1.0),))
    if operation == "constant":
        return _Sum((), float(node.value))
    if operation in STATISTICS:
        return _Sum((), states[node.label]["value"])
    sides = [_reduce(argument, states) for argument in node.arguments]
    if operation in ("center", "scale", "standardize"):
        state = states[node.label]
        return _add([(sides[0], 1 / state["scale"])], -state["center"] / state["scale"])
    if operation != "I" and not any(side.terms for side in sides):
        function = OPERATORS.get(operation) or FUNCTIONS[operation][0]
        return _Sum((), float(function(*(side.constant for side in sides))))
    return _apply(operation, sides)


def _apply(operation: str, sides: list[_Sum]) -> _Sum:
    match operation, sides:
        case "I" | "UAdd" | "USub", [value]:
            return _add([(value, -1 if operation == "USub" else 1)])
        case "Add" | "Sub", [left, right]:
            return _add([(left, 1), (right, 1 if operation == "Add" else -1)])
        case "Mult" | "Div", [left, right]:
            return _multiply([(left, 1), (right, 1 if operation == "Mult" else -1)])
        case "Pow" | "power", [base, _Sum(terms=(), constant=power)]:
            return _multiply([(base, power)])
        case _, [value] if operation in _POWERS:
            return _multiply([(value, _POWERS[operation])])
        case _, [value] if operation in _BASES:
            return _add([(_log(value), 1 / math.log(_BASES[operation]))])
        case "log1p", [value]:
            return _log(_add([(value, 1)], 1.0))
    raise _OtherTransformError


def _add(parts: Iterable[tuple[_Sum, float]], constant: float = 0.0) -> _Sum:
    weights: dict[Any, float] = defaultdict(float)
    for part, times in parts:
        constant += times * part.constant
        for atom, weight in part.terms:
            weights[atom] += times * weight
    return _Sum(tuple(pair for pair in weights.items() if pair[1]), constant)


def _factorise(value: _Sum) -> tuple[float, tuple[tuple[_Sum, float], ...]]:
    """A number, and the powers of factors whose first weights are ±1."""
    if not value.terms:
        return value.constant, ()
    atom, weight = value.terms[0]
    if isinstance(atom, _Product) and len(value.terms) == 1 and not value.constant:
        return weight, atom.factors
    size = abs(weight)
    unit = _Sum(tuple((atom, each / size) for atom, each in value.terms), value.constant / size)
    return size, ((unit, 1.0),)


def _multiply(parts: Iterable[tuple[_Sum, float]]) -> _Sum:
    number = 1.0
    powers: dict[_Sum, float] = defaultdict(float)
    for part, times in parts:
        own, factors = _factorise(part)
        number *= math.pow(own, times)
        for factor, power in factors:
            powers[factor] += times * power
    factors = tuple(pair for pair in powers.items() if pair[1])
    if len(factors) == 1 and factors[0][1] == 1:
        return _add([(factors[0][0], number)])
    return _Sum(((_Product(factors), number),)) if factors else _Sum((), number)


def _log(value: _Sum) -> _Sum:
    number, factors = _factorise(value)
    return _Sum(tuple((_Log(factor), power) for factor, power in factors), math.log(number))
