"""Terms become columns, coded so that no term repeats what an earlier one spans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import chain, product

import numpy as np

from priorwise.data import limits
from priorwise.data.chunks import map_columns
from priorwise.data.curved import CurvedColumn, CurveRows
from priorwise.data.design.coding import Codings, FactorColumn
from priorwise.data.design.curves import is_learned
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.formula.expressions import Node
from priorwise.data.formula.parts import Term
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats

Scope = tuple[tuple[str, bool], ...]  # factors' labels, each with whether it is reduced
Product = tuple[FactorColumn, ...]  # a column of the model; () is the intercept


def lay_out(
    terms: Sequence[Term], factors: Mapping[str, Codings]
) -> Iterator[tuple[Term, Product]]:
    """Each column, with its term. Within a term, the first factor varies fastest."""
    width, spanned = 0, set[frozenset[tuple[str, bool]]]()
    for term in terms:
        for scope in _new_scopes(term, factors, spanned):
            codings = [factors[label][reduced] for label, reduced in reversed(scope)]
            for parts in product(*codings):
                if (width := width + 1) > limits.COLUMNS:
                    raise PriorwiseError(
                        f"With `{':'.join(term)}` the model has over {limits.COLUMNS:,} columns. "
                        "Use fewer interactions, or a group term such as (1 | a:b)."
                    )
                yield term, parts[::-1]


def _new_scopes(
    term: Term, factors: Mapping[str, Codings], spanned: set[frozenset[tuple[str, bool]]]
) -> list[Scope]:
    """A full factor spans 1 + its reduced form. Multiply out, and keep what is new."""
    choices = [
        [((label, True),), ()] if factors[label][1:] else [((label, False),)] for label in term
    ]
    if sum(map(len, choices)) - len(term) > limits.INTERACTING_FACTORS:
        raise PriorwiseError(
            f"`{':'.join(term)}` crosses more than {limits.INTERACTING_FACTORS} factors. Use fewer."
        )
    new: list[Scope] = []
    for choice in product(*choices):
        scope: Scope = sum(choice, ())
        if (key := frozenset(scope)) not in spanned:
            spanned.add(key)
            new.append(scope)
    return _merge(new) if len(new) > 1 else new


def _merge(scopes: list[Scope]) -> list[Scope]:
    """Write a + a:reduced(b) as a:full(b), wherever that is possible."""
    merged: list[Scope] = []
    for scope in sorted(scopes, key=len):
        for other in merged:
            extra = set(scope).difference(other)
            if len(scope) == len(other) + 1 and len(extra) == 1 and min(extra)[1]:
                whole = tuple((part[0], False) if part in extra else part for part in scope)
                merged = _merge([*(kept for kept in merged if kept != other), whole])
                break
        else:
            merged.append(scope)
    return merged


def fill_matrix(products: Sequence[Product], names: Sequence[str], evaluator: Evaluator) -> Floats:
    """Write each column straight into one Fortran-ordered matrix."""
    rows = len(evaluator.table)
    if rows * len(names) > limits.MATRIX_CELLS:
        raise PriorwiseError(
            f"{rows:,} rows by {len(names):,} columns is over the limit of "
            f"{limits.MATRIX_CELLS:,} cells. Use fewer columns, or a group term such as (1 | g) "
            "for a large factor. A file of independent rows is streamed, at any length."
        )

    @cache
    def values(node: Node) -> np.ndarray:
        levels = evaluator.states.get(node.label, {}).get("levels")
        return evaluator.level_codes(node, levels) if levels else evaluator.numbers(node)

    def fill(at: int) -> float:
        """Returns the column's sum of squares."""
        target, parts = matrix[:, at], products[at]
        target[:] = reduce(np.multiply, [p.take(values(p.node)) for p in parts]) if parts else 1
        return float(target @ target)

    matrix = np.empty((rows, len(names)), order="F")
    with np.errstate(all="ignore"):
        for part in chain(*products):  # the evaluator serves one thread
            values(part.node)
        squares = map_columns(fill, range(len(names)), rows)
    for at in np.flatnonzero(~np.isfinite(squares)).tolist():
        evaluator.check_finite(matrix[:, at], names[at])
        raise PriorwiseError(f"`{names[at]}` is too large to square. Divide it by a power of ten.")
    return matrix


def curve_rows(products: Mapping[int, Product], evaluator: Evaluator) -> CurveRows | None:
    """Those of these columns, by their places, that follow a curve's learned parameters."""
    nodes: dict[str, Node] = {}
    columns = []
    for at, parts in products.items():
        if own := [part.node for part in parts if is_learned(part.node, evaluator.states)]:
            nodes |= {node.label: node for node in own}
            others = tuple(part for part in parts if part.node not in own)
            multiplier = fill_matrix([others], [own[0].label], evaluator)[:, 0]
            columns.append(
                CurvedColumn(at, tuple([*nodes].index(n.label) for n in own), multiplier)
            )
    inputs = tuple(map(evaluator.curve_input, nodes.values()))
    return CurveRows(inputs, tuple(columns)) if columns else None
